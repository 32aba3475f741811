//! The resident memory that 10,000 idle connections add to a server, after one call on each.
//!
//! `cargo bench --bench memory` prints a line for each back end. The server is this program again, in
//! a process of its own.

use std::error::Error;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::Stdio;
use std::time::Duration;
use std::{env, fs, process, thread};

use ringwire::protocol::{Output, Protocol};
use ringwire::rocketmq::{Command, RocketMq, Router};
use ringwire::{Backend, Runtime, RuntimeSettings, Server};
use rustix::process::{Resource, getrlimit, setrlimit};

fn main() -> Result<(), Box<dyn Error>> {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    setrlimit(Resource::Nofile, limit)?;
    if let Some(backend) = env::args().find_map(|argument| argument.parse().ok()) {
        return serve(backend);
    }
    for &backend in Backend::ALL {
        match added_kib(backend) {
            Ok(kib) => {
                let (mib, each) = (kib / 1024.0, kib * 1024.0 / f64::from(CONNECTIONS));
                println!("{backend:11} {mib:5.1} MiB, {each:4.0} bytes for each connection");
            }
            Err(error) => println!("{backend:11} was not measured: {error}"),
        }
    }
    Ok(())
}

fn added_kib(backend: Backend) -> Result<f64, Box<dyn Error>> {
    let mut server = process::Command::new(env::current_exe()?)
        .arg(backend.name())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let mut lines = BufReader::new(server.stdout.take().ok_or("no pipe")?).lines();
    let address: SocketAddr = lines.next().ok_or("the server did not start")??.parse()?;
    let (request, mut output) = (Command::new(ECHO).with_body(vec![0; 128]), Output::new());
    RocketMq::new().encode_request(0, false, &request, &mut output)?;
    let request = output.into_bytes()?;

    let before = resident_kib(server.id())?;
    let peers = (0..CONNECTIONS).map(|_| TcpStream::connect(address));
    let mut peers = peers.collect::<Result<Vec<_>, _>>()?;
    for peer in &mut peers {
        peer.write_all(&request)?;
    }
    for peer in &mut peers {
        peer.read_exact(&mut [0; 128])?;
    }
    // By then the core has given back the buffers of that burst.
    thread::sleep(Duration::from_secs(4));
    let after = resident_kib(server.id())?;
    server.wait()?;
    Ok(after - before)
}

/// Prints its address, and echoes until its standard input ends.
fn serve(backend: Backend) -> Result<(), Box<dyn Error>> {
    let mut settings = RuntimeSettings::default();
    (settings.backend, settings.cores) = (backend, 1);
    let router = Router::new().route(ECHO, async |request| {
        Ok(Command::new(0).with_body(request.body_bytes()))
    });
    let server = Server::builder().runtime(&Runtime::new(settings)?);
    let server = server.router(router).bind("127.0.0.1:0")?.start()?;
    println!("{}", server.local_addr());
    io::copy(&mut io::stdin(), &mut io::sink())?;
    Ok(())
}

fn resident_kib(process: u32) -> Result<f64, Box<dyn Error>> {
    let status = fs::read_to_string(format!("/proc/{process}/status"))?;
    let mut words = status.split_whitespace().skip_while(|it| *it != "VmRSS:");
    Ok(words.nth(1).ok_or("the status has no VmRSS")?.parse()?)
}

const CONNECTIONS: u32 = 10_000;
const ECHO: i32 = 9000;
