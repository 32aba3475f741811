//! How do I offer a Rust service to Java consumers?
//!
//! ```java
//! package com.example;
//!
//! public interface Users {
//!     long register(String name);
//!     User find(long id);
//! }
//! ```
//!
//! Run this, then `cargo run --example dubbo_consumer`. Ctrl-C drains it.

use std::sync::{Arc, Mutex};

use ringwire::Server;
use ringwire::dubbo::{Exception, Method, Service};
use serde::Serialize;

/// The serde name is the Java class.
#[derive(Clone, Serialize)]
#[serde(rename = "com.example.User", rename_all = "camelCase")]
struct User {
    id: usize,
    display_name: String,
}

#[derive(Default)]
struct Users(Mutex<Vec<User>>);

impl Users {
    fn register(&self, display_name: String) -> Result<usize, Exception> {
        if display_name.is_empty() {
            let class = "java.lang.IllegalArgumentException";
            return Err(Exception::new(class, "a user needs a name"));
        }
        let mut users = self.0.lock().unwrap();
        let id = users.len();
        users.push(User { id, display_name });
        Ok(id)
    }

    fn find(&self, id: usize) -> Option<User> {
        self.0.lock().unwrap().get(id).cloned()
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let address = std::env::args().nth(1);
    let address = address.as_deref().unwrap_or("127.0.0.1:20880");

    let users = Arc::new(Users::default());
    let registry = users.clone();
    let service = Service::new("com.example.Users")
        .version("1.0")
        // An async method runs on its connection's core, and a blocking one on a worker.
        .method("find", async move |id: usize| Ok(users.find(id)))
        .with(
            "register",
            Method::blocking(move |name: String| Ok(registry.register(name)?)),
        );

    let server = Server::builder().router(service).bind(address)?.start()?;
    println!("listening on {}", server.local_addr());
    tokio::signal::ctrl_c().await?;
    server.drain().await;
    Ok(())
}
