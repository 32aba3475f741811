//! The Rust halves of ci/interop/partition.sh and ci/interop/zookeeper.sh.

#[path = "../support/mod.rs"]
mod support;

#[path = "../client/load.rs"]
mod load;
#[path = "../client/wire.rs"]
mod wire;

mod partition;
#[cfg(feature = "zookeeper")]
mod zookeeper;

/// These tests take fixed ports and change the firewall.
fn assert_isolated() {
    let devices = std::fs::read_to_string("/proc/net/dev").unwrap();
    let routes = std::fs::read_to_string("/proc/net/route").unwrap();
    let users = std::fs::read_to_string("/proc/self/uid_map").unwrap();
    assert!(
        devices.contains("lo:") && routes.lines().count() <= 1 && users.trim().ends_with(" 1"),
        "run this through its script in ci/interop/, which makes a namespace for it"
    );
}
