//! One message, there and back. Run `fabriq dev`, then: `FABRIQ_URL=... cargo run --example hello`.

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let client = fabriq_client::connect(&std::env::var("FABRIQ_URL")?).await?;
    client.create_queue("hello").await?;
    client.push("hello", "world").await?;
    let delivery = client.pop("hello").await?.ok_or("another consumer took it")?;
    println!("hello, {}", str::from_utf8(delivery.body())?);
    Ok(delivery.ack().await?)
}
