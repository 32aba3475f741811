//! Just enough HTTP for Prometheus to scrape. It runs on the main thread, away from the cores.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use ringwire::Server;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

/// At the limit the oldest connection goes, so that silent ones cannot lock a scraper out.
pub async fn serve(listener: TcpListener, server: Server) {
    let mut open = VecDeque::<JoinHandle<_>>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(PAUSE_AFTER_ERROR).await;
            continue;
        };
        open.retain(|task| !task.is_finished());
        if open.len() >= MAX_CONNECTIONS
            && let Some(oldest) = open.pop_front()
        {
            oldest.abort();
        }
        open.push_back(tokio::spawn(timeout(
            DEADLINE,
            answer(stream, server.clone()),
        )));
    }
}

async fn answer(mut stream: TcpStream, server: Server) -> io::Result<()> {
    let mut head = BufReader::new((&mut stream).take(MAX_HEAD)).lines();
    let request = head.next_line().await?.unwrap_or_default();
    while !head
        .next_line()
        .await?
        .ok_or(io::ErrorKind::UnexpectedEof)?
        .is_empty()
    {}

    let (method, target) = request.split_once(' ').unwrap_or_default();
    let (status, body) = match (method, target.split([' ', '?']).next()) {
        ("GET" | "HEAD", Some("/metrics" | "/")) => ("200 OK", server.metrics().to_prometheus()),
        ("GET" | "HEAD", _) => ("404 Not Found", "The metrics are at /metrics.\n".into()),
        _ => ("405 Method Not Allowed\r\nAllow: GET, HEAD", String::new()),
    };
    let response = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n\
         Content-Length: {}\r\nConnection: close\r\n\r\n{}",
        body.len(),
        if method == "HEAD" { "" } else { &body },
    );
    stream.write_all(response.as_bytes()).await
}

const MAX_CONNECTIONS: usize = 32;
const MAX_HEAD: u64 = 16 << 10;
/// For the request and the response together.
const DEADLINE: Duration = Duration::from_secs(5);
/// Without descriptors, accepting fails at once, again and again.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);
