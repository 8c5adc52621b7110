//! A producer and a consumer at full speed: neither waits for one message before the next.

use futures_util::{StreamExt, TryStreamExt};

const COUNT: usize = 50_000;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let client = fabriq_client::connect(&std::env::var("FABRIQ_URL")?).await?;
    client.create_queue("numbers").await?;

    let producing = async {
        let mut producer = client.producer("numbers");
        for number in 1..=COUNT as u64 {
            producer.send(&number.to_le_bytes()).await?;
        }
        producer.flush().await
    };
    let mut sum = 0;
    let consuming = client.consume("numbers").await?.take(COUNT).try_for_each_concurrent(1000, |delivery| {
        sum += delivery.body().try_into().map_or(0, u64::from_le_bytes);
        delivery.ack()
    });
    tokio::try_join!(producing, consuming)?;
    println!("the sum is {sum}");
    Ok(())
}
