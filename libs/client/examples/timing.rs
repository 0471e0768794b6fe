//! Times each way to make calls from Rust, and prints the seconds that each took. Given a number, this
//! program makes that many calls. Given none, it is the worker. `./run bench-interfaces` runs it.

use std::error::Error;
use std::time::Instant;

use dunlin_client::api::Submit;
use dunlin_client::{Batcher, CallEvent, Client, Target, Worker};
use serde_json::json;
use tokio::sync::mpsc;

type Fallible = Result<(), Box<dyn Error>>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Fallible {
    let Some(count) = std::env::args().nth(1) else { return serve().await };
    let (client, count) = (Client::find().await?, count.parse()?);
    client.run(Submit { args: Some(json!([0]).into()), ..echo() }).await?;
    time("`each_args` and `collect`", as_one_job(&client, count)).await?;
    time("`Batcher::call`", one_by_one(&client, count)).await
}

async fn serve() -> Fallible {
    let mut worker = Worker::start().await?;
    while let Some(call) = worker.next_call().await? {
        worker.answer(Ok(&call.arguments)).await?;
    }
    Ok(())
}

fn echo() -> Submit {
    Submit { pool: Some("timing".into()), function: Some("echo".into()), ..Submit::default() }
}

async fn time(title: &str, work: impl Future<Output = Fallible>) -> Fallible {
    let began = Instant::now();
    work.await?;
    println!("{title}\t{}", began.elapsed().as_secs_f64());
    Ok(())
}

async fn as_one_job(client: &Client, count: u64) -> Fallible {
    let each_args = Some((0..count).map(|number| json!([number]).into()).collect());
    let mut results = client.collect(client.submit(Submit { each_args, ..echo() }).await?.job());
    let mut succeeded = 0;
    while let Some(outcomes) = results.next().await? {
        succeeded += outcomes.iter().filter(|(_, outcome)| outcome.is_ok()).count() as u64;
    }
    assert_eq!(succeeded, count);
    Ok(())
}

async fn one_by_one(client: &Client, count: u64) -> Fallible {
    let (sender, mut events) = mpsc::unbounded_channel();
    let batcher = Batcher::new(client.clone(), move |event| drop(sender.send(event)));
    let target = Target::new(echo());
    for id in 0..count {
        batcher.room().await;
        batcher.call(id, &target, format!("[{id}]").into());
    }
    let mut succeeded = 0;
    while succeeded < count {
        if let Some(CallEvent::Settled(outcomes)) = events.recv().await {
            assert!(outcomes.iter().all(|(_, outcome)| outcome.is_ok()));
            succeeded += outcomes.len() as u64;
        }
    }
    Ok(())
}
