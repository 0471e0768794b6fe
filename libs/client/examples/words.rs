//! Runs a command, and then calls the handler in `handler.rs` on each word that it printed.
//!
//! ```sh
//! cargo build --examples
//! dunlin pool set shout -- "$PWD/target/debug/examples/handler"
//! target/debug/examples/words
//! ```

use dunlin_client::Client;
use dunlin_client::api::Submit;
use serde_json::json;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let client = Client::find().await?;

    let command = ["echo", "one", "two", "three"].map(String::from).into();
    let status = client.run(Submit { command, ..Submit::default() }).await?;
    let printed = status.exit.and_then(|exit| exit.stdout).ok_or("it printed nothing")?;

    let each_args =
        str::from_utf8(&printed.0)?.split_whitespace().map(|word| json!([word]).into()).collect();
    let calls = Submit {
        pool: Some("shout".into()),
        function: Some("upper".into()),
        each_args: Some(each_args),
        ..Submit::default()
    };
    let mut results = client.collect(client.submit(calls).await?.job());
    while let Some(outcomes) = results.next().await? {
        for (index, outcome) in outcomes {
            println!("{index} {}", str::from_utf8(&outcome?)?);
        }
    }
    Ok(())
}
