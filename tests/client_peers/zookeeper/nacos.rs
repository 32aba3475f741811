//! What differs with Nacos. `ci/interop/zookeeper.sh nacos` runs this, and the other stories that look at no node.

use std::fs::{self, File};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::time::Duration;

use futures_util::FutureExt;
use ringwire::dubbo::ServiceKey;
use ringwire::{Runtime, Server, block_on};

use super::java::Java;
use super::ours::{self, STRICT, key};
use super::settles;
use crate::support::eventually;

#[test]
#[ignore = "run by ci/interop/zookeeper.sh nacos"]
fn each_side_follows_the_other_through_nacos() {
    let log = directory().join("ours.log");
    let subscriber = tracing_subscriber::fmt().with_max_level(tracing::Level::DEBUG);
    subscriber.with_writer(File::create(&log).unwrap()).init();
    let java = Java::start();

    println!("a wildcard finds providers of either level, and remote metadata is read both ways");
    java.does("export 20000 group=a version=1 register-mode=interface token=true");
    java.does("export 20001 group=b version=1 register-mode=instance metadata-type=remote");
    let by_instance = ours::registry("register-mode=instance");
    let remote = [("application", "far"), ("metadata-type", "remote")];
    let _far = ours::provider(&by_instance, "b", 30001, &remote);
    let consumer = ours::consumer(&ours::registry(""), key("*", "1"), STRICT);
    ours::reaches(&consumer, "java-20000 java-20001 rust-30001");
    java.does("consume b group=b version=1");
    java.reaches("b", "java-20001 rust-30001");

    println!("one registry handle lists one service on two ports, and each leaves alone");
    let registry = ours::registry("");
    let [(_first, registration), second] =
        [30002, 30003].map(|port| ours::provider(&registry, "c", port, &[]));
    let of_c = ours::consumer(&ours::registry(""), key("c", "1"), STRICT);
    ours::reaches(&of_c, "rust-30002 rust-30003");
    block_on(registration.leave());
    ours::reaches(&of_c, "rust-30003");

    println!("a second registration of one address leaves without the first");
    let by_interface = ours::registry("register-mode=interface");
    let (server, first) = ours::provider(&by_interface, "d", 30004, &[]);
    let twin = ours::register(&by_interface, &server, &ours::who("d", 30004), &[]);
    block_on(twin.leave());
    let listed_in_d = || block_on(registry.providers(key("d", "1")).list()).len();
    settles(listed_in_d, 1);
    block_on(first.leave());

    println!("a server goes from the lists with its runtime");
    let (runtime, service) = (
        Runtime::new(Default::default()).unwrap(),
        ours::who("d", 30005),
    );
    let server = crate::support::start(&runtime, Server::builder().router(service.clone()));
    ours::register(&registry, &server, &service, &[]);
    settles(listed_in_d, 1);
    runtime.shutdown();
    settles(listed_in_d, 0);

    println!("the command lists the service, and calls it by its published types");
    let command = |words: &[&str]| {
        let output = Command::new(env!("CARGO_BIN_EXE_ringwire"))
            .args(words)
            .output()
            .unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    let url = |rest| ours::address().replacen('?', rest, 1);
    assert!(command(&["list", &ours::address()]).contains("peer.Who\n"));
    settles(
        || command(&["list", &url("/peer.Who?group=a&")]).contains("ownerOfNumber(long)"),
        true,
    );

    println!("the lists stand while Nacos is down, and everybody comes back after it");
    let everyone = "java-20000 java-20001 rust-30001 rust-30003";
    settles(|| consumer.client().endpoints().len(), 4);
    let holds = |seconds| {
        for _ in 0..2 * seconds {
            assert_eq!(ours::answers(&consumer), everyone);
            std::thread::sleep(Duration::from_millis(500));
        }
    };
    let fresh = ours::registry("");
    let mut latecomers = Vec::new();
    java.restart_nacos(|| {
        // Its first caller gives up, and must leave it usable.
        let mut abandoned = Box::pin(fresh.interfaces());
        assert!(abandoned.as_mut().now_or_never().is_none());
        holds(1);
        drop(abandoned);
        for group in ["e", "f", "g", "h", "i", "j", "c"] {
            latecomers.push(ours::consumer(&registry, key(group, "1"), STRICT));
            holds(1);
        }
    });
    holds(15);
    ours::reaches(&latecomers[6], "rust-30003");
    let any = ServiceKey::new("peer.Who")
        .with_group("*")
        .with_version("*");
    settles(|| block_on(fresh.providers(any.clone()).list()).len(), 4);

    println!("the last provider can leave");
    block_on(second.0.drain());
    settles(|| of_c.client().endpoints().len(), 0);

    println!("no secret is logged, and nothing is stored");
    let log = fs::read_to_string(log).unwrap();
    assert!(
        log.contains("a request to Nacos failed") && !log.contains("sesame"),
        "{log}"
    );
    assert!(!directory().join("home/nacos").exists());
}

/// The `rnacos` server, which asks for a password.
pub struct Nacos(Child);

impl Nacos {
    /// If this run is with Nacos.
    pub fn start() -> Option<Self> {
        let mut server = Command::new(std::env::var_os("PEER_NACOS")?);
        let log = File::options()
            .append(true)
            .create(true)
            .open(directory().join("nacos.log"))
            .unwrap();
        server
            .current_dir(directory())
            .stdout(log.try_clone().unwrap())
            .stderr(log)
            .envs([
                ("RNACOS_DATA_DIR", "nacos-data"),
                ("RNACOS_ENABLE_OPEN_API_AUTH", "true"),
                (
                    "RNACOS_NAMING_INSTANCE_METADATA_PERSISTENCE_ENABLE",
                    "false",
                ),
                ("RNACOS_INIT_ADMIN_USERNAME", "bo"),
                ("RNACOS_INIT_ADMIN_PASSWORD", "sesame"),
                ("RNACOS_API_LOGIN_ONE_MINUTE_LIMIT", "10000"),
            ]);
        let server = Self(server.spawn().unwrap());
        eventually("Nacos takes a login", logs_in);
        Some(server)
    }
}

impl Drop for Nacos {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

fn logs_in() -> bool {
    let request = b"POST /nacos/v1/auth/login?username=bo&password=sesame HTTP/1.0\r\n\
        Content-Type: application/x-www-form-urlencoded\r\nContent-Length: 0\r\n\r\n";
    let answer = TcpStream::connect("127.0.0.1:8848").and_then(|mut stream| {
        std::io::Write::write_all(&mut stream, request)?;
        std::io::read_to_string(stream)
    });
    answer.is_ok_and(|it| it.contains("accessToken"))
}

fn directory() -> PathBuf {
    std::env::var_os("PEER_DIR").unwrap().into()
}
