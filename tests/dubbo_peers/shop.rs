//! `peer.Shop` in Rust. It behaves as ci/peers/dubbo/peer/JavaShop.java does.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use ringwire::dubbo::{Exception, Method, Reply, Request, Service};
use ringwire::java::{BigDecimal, Date, Value};
use ringwire::{HandlerError, Pool, PoolSettings, block_on};
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename = "peer.Shop$Item#1")]
pub struct Item {
    pub name: String,
    pub id: i64,
    pub price: BigDecimal,
    pub added: Option<Date>,
    pub size: Size,
    pub tags: Option<Vec<String>>,
    pub spare: Option<Box<Item>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename = "peer.Shop$Size", rename_all = "UPPERCASE")]
pub enum Size {
    Small,
    Large,
}

#[derive(Serialize)]
#[serde(rename = "java.util.HashSet")]
struct Keys(BTreeSet<i64>);

/// What the providers of one test share.
#[derive(Default)]
pub struct Ledger {
    pub notes: Mutex<Vec<String>>,
    released: Notify,
}

impl Ledger {
    fn note(&self, text: impl Into<String>) {
        self.notes.lock().unwrap().push(text.into());
    }
}

pub fn service(name: &'static str, ledger: &Arc<Ledger>) -> Service {
    let [failures, postbox, book, holder, releaser] = [(); 5].map(|()| ledger.clone());
    let one_thread = Pool::new("hold", PoolSettings::limited(1)).unwrap();
    let hold = Method::blocking(move || {
        holder.note(format!("held by {name}"));
        holder.note("held");
        block_on(holder.released.notified());
        Ok(name)
    });
    Service::new("peer.Shop")
        .method(
            "describe",
            async |a: bool, b: i8, c: i16, d: i32, e: i64, f: f32, g: f64, h: char| {
                Ok(format!("{a} {b} {c} {d} {e} {f} {g} {h}"))
            },
        )
        .method("join", async |a: Option<String>, b: Option<String>| {
            Ok(a.zip(b).map(|(a, b)| a + &b))
        })
        .method("sum", async |numbers: Vec<i32>| {
            Ok(numbers.into_iter().map(i64::from).sum::<i64>())
        })
        .method("reverse", async |bytes: Bytes| {
            Ok(bytes.iter().rev().copied().collect::<Bytes>())
        })
        .method("markUp", mark_up)
        .method("byName", async |items: Vec<Item>| {
            let mut groups = BTreeMap::<_, Vec<_>>::new();
            for item in items {
                groups.entry(item.name.clone()).or_default().push(item);
            }
            Ok(groups)
        })
        .method("keys", async |map: BTreeMap<i64, String>| {
            Ok(Keys(map.into_keys().collect()))
        })
        .method("successor", async |n: Option<i32>| Ok(n.map(|n| n + 1)))
        .method("find(long)", async |id: i64| Ok(format!("by id {id}")))
        .with(
            "find(String)",
            Method::blocking(|name: String| Ok(format!("by name {name}"))),
        )
        .method("identity", async |value: Value| Ok(value))
        .with(
            "fail",
            Method::blocking(move |how: String| {
                failures.note(&how);
                fail(&how)
            }),
        )
        .method("note", async move |request: Request, text: String| {
            let form = if request.is_oneway() { ", one way" } else { "" };
            postbox.note(text + form);
            Ok(())
        })
        .method("notes", async move || {
            Ok(book.notes.lock().unwrap().clone())
        })
        .method("trace", async |request: Request| {
            let trace = request.attachments().get("trace").ok_or("no trace")?;
            Ok(Reply::new(trace).with_attachment("traced", trace))
        })
        .method("text", async |length: usize| Ok("x".repeat(length)))
        .with("hold", hold.on(&one_thread))
        .method("release", async move || {
            releaser.notes.lock().unwrap().retain(|note| note != "held");
            releaser.released.notify_one();
            Ok(())
        })
        .method("name", async move || Ok(name))
        .method("port", async |request: Request| {
            Ok(request.channel().peer_addr().port())
        })
}

async fn mark_up(mut item: Option<Item>) -> Result<Option<Item>, HandlerError> {
    if let Some(Item { price, .. }) = &mut item {
        price.0 = format!("{:.2}", price.0.parse::<f64>()? * 2.0);
    }
    Ok(item)
}

fn fail(how: &str) -> Result<(), HandlerError> {
    const ILLEGAL: &str = "java.lang.IllegalArgumentException#-5365630128856068164";
    Err(match how {
        "declared" => Exception::new("peer.Shop$SoldOut#2", "no more tea").into(),
        "illegal" => Exception::new(ILLEGAL, "not that one").into(),
        "panic" => std::panic::resume_unwind(Box::new("as asked")),
        _ => "it broke".into(),
    })
}
