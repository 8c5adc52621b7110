//! Runs one step of a scenario with the Rust SDK. Its one argument is the step as JSON, and it prints a JSON object a line.

use std::{
    process::ExitCode,
    time::{Duration, UNIX_EPOCH},
};

use fabriq_client::{
    Client, ConnectOptions, ConsumeOptions, Error, ErrorKind, Message, PopOptions, Position, ReadOptions, RowWrite,
    StoredMessage, TopicOptions, WorkOptions, WriteOutcome,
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

    /// A step gives a name, or milliseconds since 1970.
    fn position(&self, name: &str) -> Position {
        match self.text(name) {
            "" | "earliest" => Position::Earliest,
            "latest" => Position::Latest,
            time => Position::Time(UNIX_EPOCH + Duration::from_millis(time.parse().expect("it is a number"))),
        }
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
            let [holds, fails] = ["hold", "fail"].map(|name| self.fields[name] == true);
            async move {
                if holds {
                    tokio::task::block_in_place(|| std::io::stdin().lines().next());
                }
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

    async fn topic(&self) -> Result<Value, Error> {
        let name = self.text("name");
        let options = TopicOptions::new().retention(Duration::from_secs(3600)).partitions(2);
        self.client.create_topic_with(name, options).await?;
        self.client.set_topic(name, TopicOptions::new().max_bytes(1 << 30).partitions(3)).await?;
        self.client.push(name, Message::new("early")).await?;
        self.client.subscribe_from(name, self.text("queue"), self.position("from")).await?;
        let kept = self.client.topic_info(name).await?.retention.expect("it is retained");
        let records: u64 = self.client.partitions(name).await?.iter().map(|one| one.end - one.start).sum();
        Ok(json!({ "partitions": kept.partitions, "max_bytes": kept.max_bytes, "records": records }))
    }

    fn read_options(&self) -> ReadOptions {
        let number = |value: &Value| value.as_u64().expect("it is a number");
        let mut options = ReadOptions::new().from(self.position("from"));
        for place in self.fields["offsets"].as_array().into_iter().flatten() {
            options = options.offset(number(&place[0]) as u16, number(&place[1]));
        }
        for partition in self.fields["partitions"].as_array().into_iter().flatten() {
            options = options.partition(number(partition) as u16);
        }
        for (name, value) in self.fields.as_object().into_iter().flatten() {
            options = match name.as_str() {
                "to" => options.to(self.position(name)),
                "key" => options.key(self.text(name)),
                "group" => options.group(self.text(name)),
                "absence" => options.absence(seconds(value)),
                "max" => options.max(number(value) as u32),
                _ => options,
            };
        }
        options
    }

    async fn read(&self) -> Result<Value, Error> {
        let mut reader = self.client.read(self.text("name"), self.read_options()).await?;
        println!("{}", json!({ "opened": true }));
        if self.text("then") == "hold" {
            std::io::stdin().lines().next();
        }
        while let Some(records) = reader.next().await? {
            for record in &records {
                let (id, key) = (record.id().to_string(), record.key().map(text));
                println!("{}", json!({ "id": id, "key": key, "body": text(record.body()) }));
            }
            if self.fields["group"].is_string() {
                reader.commit().await?;
                println!("{}", json!({ "committed": records.len() }));
            }
        }
        let positions: Vec<_> = reader.positions().collect();
        reader.close().await?;
        Ok(json!({ "positions": positions }))
    }

    async fn group(&self) -> Result<Value, Error> {
        let name = self.text("group");
        let listed = self.client.list_groups().await?;
        let mut lags: Vec<_> = listed.iter().filter(|group| group.name == name).map(|group| group.lag()).collect();
        self.client.reset_group(name, self.text("name"), self.position("to")).await?;
        lags.push(self.client.group_info(name).await?.lag());
        self.client.delete_group(name).await?;
        Ok(json!({ "lags": lags }))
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
        "topic" => step.topic().await?,
        "read" => step.read().await?,
        "group" => step.group().await?,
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
        ErrorKind::OutOfRange => "out_of_range",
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
