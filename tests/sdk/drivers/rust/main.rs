//! Runs one step of a scenario with the Rust SDK. Its one argument is the step as JSON, and it prints a JSON object a line.

use std::{process::ExitCode, time::Duration};

use fabriq_client::{
    Client, ConnectOptions, ConsumeOptions, Error, ErrorKind, Message, PopOptions, RowWrite, StoredMessage,
    WorkOptions, WriteOutcome,
};
use serde_json::{Map, Value, json};
use tokio::{
    signal::unix::{SignalKind, signal},
    time::{Instant, sleep, sleep_until},
};

struct Step {
    client: Client,
    fields: Value,
}

fn seconds(value: &Value) -> Duration {
    Duration::from_secs_f64(value.as_f64().unwrap_or(0.0))
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

impl Step {
    fn text(&self, name: &str) -> &str {
        self.fields[name].as_str().unwrap_or_default()
    }

    fn number(&self, name: &str) -> u64 {
        self.fields[name].as_u64().unwrap_or(0)
    }

    fn lease(&self) -> Duration {
        seconds(&self.fields["lease"])
    }

    async fn push(&self) -> Result<Value, Error> {
        let mut producer = self.client.producer(self.text("queue"));
        let began = Instant::now();
        for number in 0..self.number("count") {
            if let pace @ 1.. = self.number("pace") {
                sleep_until(began + Duration::from_secs(number) / pace as u32).await;
            }
            let mut message = Message::new(number.to_string());
            if let Some(key) = number.checked_rem(self.number("keys")) {
                message = message.key(format!("k{key}"));
            }
            for (name, value) in self.fields["headers"].as_object().into_iter().flatten() {
                message = message.header(name, value.as_str().unwrap_or_default());
            }
            producer.send(message).await?;
        }
        producer.flush().await?;
        Ok(json!({ "confirmed": self.number("count") }))
    }

    async fn pop(&self) -> Result<Value, Error> {
        let options = PopOptions::new().wait(seconds(&self.fields["wait"])).lease(self.lease());
        let Some(delivery) = self.client.pop_with(self.text("queue"), options).await?.pop() else {
            return Ok(json!({ "empty": true }));
        };
        let headers: Map<_, _> =
            delivery.headers().map(|(name, value)| (name.to_owned(), text(value).into())).collect();
        let mut shown = shown(&delivery);
        shown["id"] = delivery.id().to_string().into();
        shown["headers"] = headers.into();
        println!("{shown}");
        if self.text("then") == "hold" {
            std::io::stdin().lines().next();
        }
        match self.text("then") {
            "nack" => delivery.nack("no").await?,
            "release" => delivery.release().await?,
            _ => delivery.ack().await?,
        }
        Ok(json!({ "settled": true }))
    }

    async fn drain(&self) -> Result<Value, Error> {
        let mut consumer =
            self.client.consume_with(self.text("queue"), ConsumeOptions::new().lease(self.lease())).await?;
        let mut acks = Vec::new();
        while (acks.len() as u64) < self.number("count")
            && let Some(delivery) = consumer.receive().await?
        {
            println!("{}", shown(&delivery));
            acks.push(delivery.ack());
        }
        let acked = acks.len();
        for ack in acks {
            ack.await?;
        }
        Ok(json!({ "acked": acked }))
    }

    async fn work(&self) -> Result<Value, Error> {
        let mut options = WorkOptions::new().concurrency(self.number("concurrency").max(1) as u32).lease(self.lease());
        if self.fields["grace"].is_number() {
            options = options.grace(seconds(&self.fields["grace"]));
        }
        let mut terminate = signal(SignalKind::terminate()).expect("SIGTERM can be caught");
        let handler = |task: StoredMessage| {
            println!("{}", json!({ "started": text(task.body()), "attempt": task.attempt() }));
            let output = Message::new(text(task.body()) + self.text("suffix"));
            let output = task.key().into_iter().fold(output, Message::key);
            let outputs = Vec::from_iter(self.fields["to"].as_str().map(|to| (to.to_owned(), output)));
            let [pause, block] = ["sleep", "block"].map(|name| seconds(&self.fields[name]));
            let fails = self.fields["fail"] == true;
            async move {
                if !pause.is_zero() {
                    sleep(pause).await;
                }
                if !block.is_zero() {
                    tokio::task::block_in_place(|| std::thread::sleep(block));
                }
                if fails { Err("no") } else { Ok(outputs) }
            }
        };
        let stop = async { terminate.recv().await.unwrap_or_default() };
        let report = self.client.work(self.text("queue"), options, stop, handler).await?;
        Ok(json!({
            "succeeded": report.succeeded,
            "failed": report.failed,
            "released": report.released,
            "unconfirmed": report.unconfirmed,
        }))
    }

    async fn parts(&self) -> Result<Value, Error> {
        let options = PopOptions::new().wait(Duration::from_secs(20)).lease(self.lease());
        let delivery = self.client.pop_with(self.text("queue"), options).await?.pop().expect("a message comes");
        for part in delivery.progress() + 1..=self.number("parts") {
            delivery.push_part(part, [(self.text("to"), part.to_string())]).await?;
            println!("{}", json!({ "part": part }));
            if part == self.number("stop_after") {
                return delivery.release().await.map(|()| Value::Null);
            }
        }
        delivery.ack().await.map(|()| Value::Null)
    }

    async fn table(&self) -> Result<Value, Error> {
        let table = self.client.create_table(self.text("name"), "scenario").await?;
        let write = async |write| {
            table.write(write).await.map(|outcome| match outcome {
                WriteOutcome::Done(_) => "done",
                WriteOutcome::Conflict(_) => "conflict",
                _ => "other",
            })
        };
        let first = write(RowWrite::put("a", b"1").index((1 << 63) + 1)).await?;
        let second = write(RowWrite::put("a", b"2").if_version(0)).await?;
        let value = table.get("a").await?.map(|row| text(row.value()));
        let page = table.scan(&[0..=u64::MAX], None, 10).await?;
        let indexes: Vec<_> = page.rows.iter().filter_map(|row| Some(row.index()?.to_string())).collect();
        let third = write(RowWrite::delete("a")).await?;
        let gone = table.get("a").await?.is_none();
        Ok(json!({ "outcomes": [first, second, third], "value": value, "indexes": indexes, "gone": gone }))
    }
}

fn shown(message: &StoredMessage) -> Value {
    json!({ "body": text(message.body()), "key": message.key(), "attempt": message.attempt() })
}

async fn run(fields: Value) -> Result<Value, Error> {
    let mut options = ConnectOptions::new();
    if fields["timeout"].is_number() {
        options = options.timeout(seconds(&fields["timeout"]));
    }
    let client = fabriq_client::connect_with(&std::env::var("FABRIQ_URL").unwrap_or_default(), options).await?;
    let step = Step { client, fields };
    let last_line = match step.text("do") {
        "push" => step.push().await?,
        "pop" => step.pop().await?,
        "drain" => step.drain().await?,
        "work" => step.work().await?,
        "parts" => step.parts().await?,
        "table" => step.table().await?,
        other => panic!("there is no step {other:?}"),
    };
    step.client.close().await.map(|()| last_line)
}

fn kind(error: &Error) -> &'static str {
    match error.kind() {
        ErrorKind::Invalid => "invalid",
        ErrorKind::TooLarge => "too_large",
        ErrorKind::Denied => "denied",
        ErrorKind::Forbidden => "forbidden",
        ErrorKind::NotFound => "not_found",
        ErrorKind::Conflict => "conflict",
        ErrorKind::QueueFull | ErrorKind::DiskFull => "full",
        ErrorKind::LeaseLost => "lease_lost",
        _ => "unavailable",
    }
}

#[tokio::main]
async fn main() -> ExitCode {
    let argument = std::env::args().nth(1).unwrap_or_default();
    match run(serde_json::from_str(&argument).expect("the argument is JSON")).await {
        Ok(Value::Null) => {}
        Ok(last_line) => println!("{last_line}"),
        Err(error) => {
            let outcome_unknown = error.is_outcome_unknown();
            println!(
                "{}",
                json!({ "error": kind(&error), "outcome_unknown": outcome_unknown, "text": error.to_string() })
            );
            return ExitCode::FAILURE;
        }
    }
    ExitCode::SUCCESS
}
