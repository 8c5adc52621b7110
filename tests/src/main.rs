//! One stage of the pipeline test: `pipeline-stage URL FROM TO` appends FROM to each message and moves it on.

use fabriq_client::{Message, StoredMessage, WorkOptions};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, url, from, to]: [String; 4] =
        Vec::from_iter(std::env::args()).try_into().map_err(|_| "give URL FROM TO")?;
    let handler = |task: StoredMessage| {
        let body = format!("{} {from}", String::from_utf8_lossy(task.body()));
        // A new key sends nearly every output to another shard.
        std::future::ready(Ok::<_, String>(vec![(to.clone(), Message::new(&body).key(body))]))
    };
    let client = fabriq_client::connect(&url).await?;
    client.work(&from, WorkOptions::new().concurrency(64), std::future::pending(), handler).await?;
    Ok(())
}
