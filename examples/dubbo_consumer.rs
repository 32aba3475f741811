//! How do I call a Dubbo service, whether Java or Rust provides it?
//!
//! Start `cargo run --example dubbo_provider` first.

use ringwire::dubbo::{Consumer, Error, Invocation};
use ringwire::java::Value;
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct User {
    display_name: String,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let hosts = std::env::args().nth(1);
    let hosts = hosts.as_deref().unwrap_or("127.0.0.1:20880");
    let parameters = "version=1.0&register.timeout=5000&find.idempotent=true";
    let users = Consumer::new(&format!("dubbo://{hosts}/com.example.Users?{parameters}"))?;

    let id: i64 = users.call("register(String)", ("Bo",)).await?;
    let user: User = users.call("find(long)", (id,)).await?;
    println!("user {id} is {}", user.display_name);

    // A generic call needs no type on this side.
    let find = Invocation::new("find(long)", (id,)).generic();
    let user: Value = users.invoke(find).await?.decode()?;
    println!("as JSON: {}", serde_json::to_string(&user)?);

    match users.call::<i64>("register(String)", ("",)).await {
        Err(Error::Thrown(exception)) => println!("the provider threw {exception:#}"),
        other => println!("registered as {}", other?),
    }
    Ok(())
}
