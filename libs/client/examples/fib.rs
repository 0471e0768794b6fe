//! Fibonacci numbers, by calls that call and that take the values of other calls. Given a number, this
//! program asks the cluster for that one. Given none, it is the worker.
//!
//! ```sh
//! cargo build --examples
//! dunlin pool set fib -- "$PWD/target/debug/examples/fib"
//! target/debug/examples/fib 6
//! ```

use std::error::Error;

use bytes::Bytes;
use dunlin_client::api::{Submit, TaskRef};
use dunlin_client::{Arguments, Batcher, Client, Delivery, Part, Returned, Target, Worker};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    match std::env::args().nth(1) {
        Some(number) => println!("{}", fib(&Client::find().await?, None, number.parse()?).await?),
        None => serve().await?,
    }
    Ok(())
}

async fn serve() -> Result<(), Box<dyn Error>> {
    let client = Client::in_worker().await?;
    let mut worker = Worker::start().await?;
    while let Some(call) = worker.next_call().await? {
        let result = match (&*call.function, &*serde_json::from_slice::<Vec<u64>>(&call.arguments)?) {
            ("fib", &[n]) => worker.waiting(fib(&client, Some(call.task), n)).await??,
            ("sum", numbers) => numbers.iter().sum(),
            _ => {
                worker.answer(Err("the functions are `fib(n)` and `sum(numbers...)`")).await?;
                continue;
            }
        };
        worker.answer(Ok(result.to_string().as_bytes())).await?;
    }
    Ok(())
}

async fn fib(client: &Client, parent: Option<TaskRef>, n: u64) -> Result<u64, Box<dyn Error>> {
    if n < 2 {
        return Ok(n);
    }
    let batcher = Batcher::new(client.clone(), drop);
    let mut ids = 0..;
    // A named function gets its parts joined together, so they must add up to a JSON list.
    let mut call = |function: &str, parts| {
        let (pool, function) = (Some("fib".into()), Some(function.into()));
        let target = Target::new(Submit { pool, function, parent, ..Submit::default() });
        let id = ids.next().expect("the range is endless");
        batcher.submit(id, &target, Arguments::Parts(parts), Delivery::Lazy)
    };
    let text = |text: &str| Part::Bytes(Bytes::copy_from_slice(text.as_bytes()));

    // A value that is put is passed just as a call's is.
    let previous = batcher.put(Returned::Bytes((n - 1).to_string().into()));
    let first = call("fib", vec![text("["), previous.part(), text("]")]);
    let second = call("fib", vec![text(&format!("[{}]", n - 2))]);
    let sum = call("sum", vec![text("["), first.part(), text(","), second.part(), text("]")]);
    Ok(serde_json::from_slice(&sum.value().await?.bytes()?)?)
}
