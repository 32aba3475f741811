//! What one core owns: its share of the keys, and the subscriptions of its own connections.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use ringwire::Channel;
use tokio::sync::oneshot;

use crate::protocol::Command;
use crate::value::{MAX_FRAME, Value, number};

#[derive(Default)]
pub struct Shard {
    /// Copies, since a view would keep its whole receive buffer.
    keys: HashMap<Bytes, Entry>,
    bytes: usize,
    /// By key, and then by arrival.
    waiting: BTreeMap<(Bytes, u64), Arc<Waiter>>,
    arrivals: u64,
    subscribers: HashMap<Bytes, HashMap<u64, Channel>>,
    subscriptions: HashMap<u64, HashSet<Bytes>>,
}

enum Entry {
    Text(Bytes),
    List(VecDeque<Bytes>),
}

/// A `BLPOP`. It may wait on several cores, and whoever takes its sender answers it.
pub struct Waiter(pub Channel, pub Mutex<Option<oneshot::Sender<Value>>>);

impl Shard {
    pub fn get(&self, key: &[u8]) -> Value {
        match self.keys.get(key) {
            Some(Entry::Text(text)) => Value::Bulk(text.clone()),
            Some(Entry::List(_)) => wrong_type(),
            None => Value::Null,
        }
    }

    pub fn set(&mut self, key: &[u8], value: &[u8]) -> Value {
        if self.bytes > MAX_BYTES {
            return out_of_memory();
        }
        let new = Entry::Text(Bytes::copy_from_slice(value));
        self.bytes += cost(value);
        if let Some(entry) = self.keys.get_mut(key) {
            self.bytes -= std::mem::replace(entry, new).cost();
        } else {
            self.bytes += cost(key);
            self.keys.insert(Bytes::copy_from_slice(key), new);
        }
        Value::Status("OK".into())
    }

    pub fn delete(&mut self, key: &[u8]) -> bool {
        let old = self.keys.remove(key);
        old.inspect(|old| self.bytes -= cost(key) + old.cost())
            .is_some()
    }

    pub fn increment(&mut self, key: &[u8]) -> Value {
        let old = match self.get(key) {
            Value::Bulk(text) => number(&text).filter(|it: &i64| it.to_string() == text),
            Value::Null => Some(0),
            error => return error,
        };
        let new = match old.map(|old| old.checked_add(1)) {
            None => return Value::Error("ERR value is not an integer or out of range".into()),
            Some(None) => return Value::Error("ERR increment or decrement would overflow".into()),
            Some(Some(new)) => new,
        };
        match self.set(key, new.to_string().as_bytes()) {
            Value::Status(_) => Value::Integer(new),
            error => error,
        }
    }

    pub fn push(&mut self, command: &Command) -> Value {
        let (key, items) = (
            &command.word(1),
            (1..command.arity()).map(|it| command.arg(it)),
        );
        if self.bytes > MAX_BYTES {
            return out_of_memory();
        }
        // `BLPOP` must be able to reply with the key and the item.
        if items
            .clone()
            .any(|it| key.len() + it.len() > MAX_FRAME - 1024)
        {
            return Value::Error("ERR the item is too large".into());
        }
        let entry = self
            .keys
            .entry(Bytes::copy_from_slice(key))
            .or_insert_with(|| {
                self.bytes += cost(key);
                Entry::List(VecDeque::new())
            });
        let Entry::List(list) = entry else {
            return wrong_type();
        };
        self.bytes += items.clone().map(cost).sum::<usize>();
        list.extend(items.map(Bytes::copy_from_slice));
        let (len, line) = (list.len(), (key.clone(), 0)..(key.clone(), u64::MAX));
        while self.keys.contains_key(key)
            && let Some((_, waiter)) = self.waiting.extract_if(line.clone(), |_, _| true).next()
        {
            // An item that went to a client who has left would be lost.
            if waiter.0.is_connected() {
                self.serve(key, &waiter);
            }
        }
        Value::Integer(len as i64)
    }

    /// Answers a waiter, or puts it in the key's line. Returns the number with which it can leave that.
    pub fn wait(&mut self, key: &Bytes, waiter: Arc<Waiter>) -> u64 {
        self.arrivals += 1;
        match self.keys.contains_key(key) {
            true => self.serve(key, &waiter),
            false => _ = self.waiting.insert((key.clone(), self.arrivals), waiter),
        }
        self.arrivals
    }

    pub fn stop_waiting(&mut self, key: Bytes, number: u64) {
        self.waiting.remove(&(key, number));
    }

    fn serve(&mut self, key: &Bytes, waiter: &Waiter) {
        let Some(answer) = waiter.1.lock().take() else {
            return;
        };
        let Some(Entry::List(list)) = self.keys.get_mut(key) else {
            return drop(answer.send(wrong_type()));
        };
        let item = list.pop_front().expect("an empty list is deleted");
        self.bytes -= cost(&item);
        if list.is_empty() {
            self.delete(key);
        }
        _ = answer.send(Value::Array([key.clone(), item].map(Value::Bulk).into()));
    }

    /// Returns how many subscriptions the connection has.
    pub fn subscribe(&mut self, channel: &Channel, topic: &[u8]) -> usize {
        let (id, topic) = (channel.id(), Bytes::copy_from_slice(topic));
        self.subscribers
            .entry(topic.clone())
            .or_default()
            .insert(id, channel.clone());
        let topics = self.subscriptions.entry(id).or_default();
        topics.insert(topic);
        topics.len()
    }

    pub fn subscriptions(&self, channel: &Channel) -> usize {
        self.subscriptions
            .get(&channel.id())
            .map_or(0, HashSet::len)
    }

    pub fn unsubscribe(&mut self, channel: &Channel) {
        for topic in self.subscriptions.remove(&channel.id()).unwrap_or_default() {
            let subscribers = self.subscribers.entry(topic.clone()).or_default();
            subscribers.remove(&channel.id());
            if subscribers.is_empty() {
                self.subscribers.remove(&topic);
            }
        }
    }

    /// As in Redis, a subscriber that falls far behind loses its connection, and never just a message.
    pub fn publish(&self, message: &Command) -> usize {
        let subscribers = self
            .subscribers
            .get(message.arg(0))
            .into_iter()
            .flat_map(HashMap::values);
        let push = |to: &&Channel| {
            let sent = to.send(message.clone()).timeout(Duration::MAX).forget();
            sent.inspect_err(|_| to.close()).is_ok()
        };
        subscribers.filter(push).count()
    }
}

impl Entry {
    fn cost(&self) -> usize {
        match self {
            Self::Text(text) => cost(text),
            Self::List(items) => items.iter().map(|item| cost(item)).sum(),
        }
    }
}

fn cost(bytes: &[u8]) -> usize {
    bytes.len() + 64
}

fn wrong_type() -> Value {
    Value::Error("WRONGTYPE Operation against a key holding the wrong kind of value".into())
}

fn out_of_memory() -> Value {
    Value::Error("OOM this core's keys take over 1 GiB".into())
}

const MAX_BYTES: usize = 1 << 30;
