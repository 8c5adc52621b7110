//! Services that talk through a topic.
//!
//! ```text
//! shop -> orders -+-> audit                               every event
//!                 +-> billing -> shipments -> warehouse   paid orders only
//! ```
//!
//! Each service would be a program of its own. Any of them can be killed and restarted: billing finishes an event and
//! creates its shipment in one step, so no order ships twice or never.

use fabriq_client::{Client, Error, Message, Subscription, WorkOptions};

const ORDERS: usize = 3;

async fn shop(client: &Client) -> Result<(), Error> {
    for order in 1..=ORDERS {
        for event in ["placed", "paid"] {
            // The key keeps each order's events in order, and the id makes a restart of the shop harmless.
            let message = Message::new(format!("order {order}")).key(order.to_string()).dedup_id(event);
            client.push("orders", message.header("event", event)).await?;
        }
    }
    Ok(())
}

async fn billing(client: &Client, stop: impl Future<Output = ()>) -> Result<(), Error> {
    let bill = async |event: fabriq_client::StoredMessage| {
        let shipment = format!("ship {}", str::from_utf8(event.body())?);
        Ok::<_, std::str::Utf8Error>(vec![("shipments".to_owned(), shipment.into())])
    };
    client.work("billing", WorkOptions::new().concurrency(4), stop, bill).await.map(drop)
}

/// Prints the first `count` messages of a queue.
async fn print(client: &Client, queue: &str, count: usize) -> Result<(), Error> {
    let mut consumer = client.consume(queue).await?;
    for _ in 0..count {
        let Some(delivery) = consumer.receive().await? else { break };
        let event = String::from_utf8_lossy(delivery.header("event").unwrap_or(b"now"));
        println!("{queue}: {} {event}", String::from_utf8_lossy(delivery.body()));
        delivery.ack().await?;
    }
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let client = fabriq_client::connect(&std::env::var("FABRIQ_URL")?).await?;
    for queue in ["audit", "billing", "shipments"] {
        client.create_queue(queue).await?;
    }
    client.create_topic("orders").await?;
    client.subscribe("orders", "audit").await?;
    client.subscribe("orders", Subscription::new("billing").header("event", "paid")).await?;

    let (shipped, all_shipped) = tokio::sync::oneshot::channel::<()>();
    let warehouse = async { print(&client, "shipments", ORDERS).await.map(|()| drop(shipped)) };
    let audit = print(&client, "audit", 2 * ORDERS);
    tokio::try_join!(shop(&client), audit, billing(&client, async { all_shipped.await.unwrap_or(()) }), warehouse)?;
    Ok(())
}
