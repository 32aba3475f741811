//! What each command does. A handler runs on its connection's core, and goes to that of each key.

use std::ops::RangeBounds;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use ringwire::{CoreStopped, HandlerError, PerCore, Router, Runtime};
use tokio::sync::oneshot;

use crate::protocol::{Command, Resp};
use crate::shard::{Shard, Waiter};
use crate::value::{Value, number};

type Request = ringwire::Request<Resp>;
type Reply = Result<Value, HandlerError>;

pub fn router(runtime: &Runtime) -> Router<Resp> {
    // It lives as long as the process, so handlers can share a plain reference.
    let store: &Store = Box::leak(Box::new(Store(PerCore::new(runtime, |_| Shard::default()))));
    Router::<Resp>::new()
        .route("PING", async |r| match r.arity() {
            0 => Ok(Value::Status("PONG".into())),
            _ => echo(&r),
        })
        .route("ECHO", async |r| echo(&r))
        .route("HELLO", async |r| hello(&r))
        .route("GET", async |r| {
            store.run(r, 1..=1, |it, r| it.get(r.arg(0))).await
        })
        .route("SET", async |r| {
            store
                .run(r, 2..=2, |it, r| it.set(r.arg(0), r.arg(1)))
                .await
        })
        .route("INCR", async |r| {
            store.run(r, 1..=1, |it, r| it.increment(r.arg(0))).await
        })
        .route("RPUSH", async |r| store.run(r, 2.., Shard::push).await)
        .route("DEL", async |r| store.delete(&r).await)
        .route("MGET", async |r| store.get_many(&r).await)
        .route("BLPOP", async |r| store.pop_or_wait(&r).await)
        .route("SUBSCRIBE", async |r| store.subscribe(&r))
        .route("PUBLISH", async |r| store.publish(&r).await)
}

struct Store(PerCore<Shard>);

impl Store {
    /// Takes a whole command to the core that owns its key.
    async fn run(
        &self,
        request: Request,
        arity: impl RangeBounds<usize>,
        work: impl FnOnce(&mut Shard, &Command) -> Value + Send + 'static,
    ) -> Reply {
        expect(arity, &request)?;
        let core = self.0.core_of(request.arg(0));
        Ok(self.0.on(core, move |shard| work(shard, &request)).await?)
    }

    /// The same for one key of several.
    async fn at<T: Send + 'static>(
        &self,
        key: Bytes,
        work: impl FnOnce(&mut Shard, Bytes) -> T + Send + 'static,
    ) -> Result<T, CoreStopped> {
        self.0
            .on(self.0.core_of(&*key), |shard| work(shard, key))
            .await
    }

    async fn delete(&self, request: &Request) -> Reply {
        let mut deleted = 0;
        for key in args(1.., request)? {
            deleted += i64::from(self.at(key, |shard, key| shard.delete(&key)).await?);
        }
        Ok(Value::Integer(deleted))
    }

    /// Unlike in Redis, another client's command may come between two of the keys.
    async fn get_many(&self, request: &Request) -> Reply {
        let mut values = Vec::new();
        for key in args(1.., request)? {
            let value = self.at(key, |shard, key| shard.get(&key)).await?;
            values.push(value.into_bulk().map_or(Value::Null, Value::Bulk));
        }
        Ok(Value::Array(values))
    }

    /// The connection's later commands wait until this has returned.
    async fn pop_or_wait(&self, request: &Request) -> Reply {
        let keys = args(2.., request)?.take(request.arity() - 1);
        let seconds = number(request.arg(request.arity() - 1));
        let timeout = match seconds {
            Some(..0.0) => return Err("timeout is negative".into()),
            _ => seconds.and_then(|it| Duration::try_from_secs_f64(it).ok()),
        };
        let timeout = timeout.ok_or("timeout is not a float or out of range")?;
        let (answer, mut answered) = oneshot::channel();
        let waiter = Arc::new(Waiter(request.channel().clone(), Mutex::new(Some(answer))));
        let mut places = Vec::new();
        for key in keys.clone() {
            let waiter = waiter.clone();
            places.push(self.at(key, |shard, key| shard.wait(&key, waiter)).await?);
        }
        let early = tokio::select! {
            biased;
            value = &mut answered => value.ok(),
            _ = request.channel().closed() => {
                // As in Redis, the commands behind this one go too. They could pop items for nobody.
                request.channel().close();
                None
            }
            () = ringwire::sleep(timeout), if seconds != Some(0.0) => None,
        };
        for (key, place) in keys.zip(places) {
            self.at(key, move |shard, key| shard.stop_waiting(key, place))
                .await?;
        }
        // An item may have come while it was leaving the lines.
        Ok(early
            .or(answered.try_recv().ok())
            .unwrap_or(Value::NullArray))
    }

    fn subscribe(&self, request: &Request) -> Reply {
        let (topics, channel) = (args(1.., request)?, request.channel());
        let before = self.0.with(|shard| shard.subscriptions(channel));
        if before + request.arity() > 1024 || topics.clone().any(|topic| topic.len() > 1024) {
            return Err("a client may have 1024 channels, with names of 1024 bytes".into());
        }
        if before == 0 {
            let (shards, channel) = (self.0.clone(), channel.clone());
            tokio::task::spawn_local(async move {
                channel.closed().await;
                shards.with(|shard| shard.unsubscribe(&channel));
            });
        }
        let confirm = |topic: Bytes| {
            let count = self.0.with(|shard| shard.subscribe(channel, &topic)) as i64;
            vec![
                Value::Bulk("subscribe".into()),
                Value::Bulk(topic),
                Value::Integer(count),
            ]
        };
        Ok(Value::Pushes(topics.map(confirm).collect()))
    }

    async fn publish(&self, request: &Request) -> Reply {
        expect(2..=2, request)?;
        let message = Command::new([b"message", request.arg(0), request.arg(1)]);
        let counts = self.0.on_all(move |shard| shard.publish(&message)).await?;
        Ok(Value::Integer(counts.iter().sum::<usize>() as i64))
    }
}

fn echo(request: &Command) -> Reply {
    expect(1..=1, request).map(|()| Value::Bulk(request.word(1)))
}

fn hello(request: &Command) -> Reply {
    let has_name = request.arity() == 3 && request.arg(1).eq_ignore_ascii_case(b"SETNAME");
    expect(..=if has_name { 3 } else { 1 }, request)?;
    Ok(
        match (request.arity() > 0).then(|| number(request.arg(0))) {
            None => Value::Hello(None),
            Some(version @ Some(2 | 3)) => Value::Hello(version),
            Some(_) => Value::Error("NOPROTO unsupported protocol version".into()),
        },
    )
}

fn args(
    arity: impl RangeBounds<usize>,
    request: &Command,
) -> Result<impl Iterator<Item = Bytes> + Clone, HandlerError> {
    expect(arity, request).map(|()| (1..=request.arity()).map(|it| request.word(it)))
}

fn expect(arity: impl RangeBounds<usize>, request: &Command) -> Result<(), HandlerError> {
    if arity.contains(&request.arity()) {
        return Ok(());
    }
    let name = request.name.to_string().to_lowercase();
    Err(format!("wrong number of arguments for '{name}' command").into())
}
