//! What needs no ZooKeeper. ci/interop/stubs.sh has the rest.

use serde_json::json;
use tempfile::TempDir;

use crate::harness::*;

// That these compile with no warning is half of their test.
mod orders {
    include!("definitions/orders.rs");
}
mod hostile {
    include!("definitions/hostile.rs");
}

#[test]
fn stubs_are_those_that_were_compiled() {
    for (name, compiled) in [
        ("orders", include_str!("definitions/orders.rs")),
        ("hostile", include_str!("definitions/hostile.rs")),
    ] {
        let file = format!("tests/cli/definitions/{name}.json");
        let ended = run(&format!("stubs --definition {file}")).succeeds();
        assert_eq!(ended.stdout, compiled, "{name}.rs is out of date");
        let shown = ended.stdout + &ended.stderr;
        assert_harmless(&shown);
        assert!(!shown.contains("sesame"));
    }
}

#[test]
fn stubs_keep_the_names_that_java_has() {
    let line = ringwire::java::to_value(&orders::Line::default()).unwrap();
    assert_eq!(line.as_object().unwrap().class(), "shop.Order$Line");
    let order = serde_json::to_value(orders::Order::default()).unwrap();
    assert_has(
        &order.to_string(),
        &["\"receiptPDF\"", "\"type\"", "\"createdAt\""],
    );
}

#[test]
fn a_nested_interface_keeps_the_jvms_names_however_its_file_was_saved() {
    let definition = json!({
        "canonicalName": "shop.Main.Inner",
        "parameters": { "interface": "shop.Main$Inner" },
        "methods": [{ "name": "put", "parameterTypes": ["shop.Main.Item"], "returnType": "void" }],
    });
    let directory = TempDir::new().unwrap();
    let file = write(
        &directory,
        "inner.json",
        format!("\u{feff}{definition}\r\n"),
    );
    let ended = run(&format!("stubs --definition {file}")).succeeds();
    assert_has(
        &ended.stdout,
        &["\"shop.Main$Inner\"", "put(shop.Main$Item)"],
    );
}

#[test]
fn a_token_in_a_mistyped_url_is_not_shown() {
    let (_port, address) = closed_port();
    for rest in [
        "&token=sesame",
        "%3Ftoken%3Dsesame",
        "?interface=a.B;token=sesame",
    ] {
        let ended = run(&format!("list zookeeper://{address}/a.B{rest}")).fails(2, "a plain ?");
        assert!(!ended.stderr.contains("sesame"), "{}", ended.stderr);
    }
}

#[test]
fn a_long_chain_of_classes_is_no_deep_recursion() {
    let class =
        |n| json!({ "type": format!("p{n}.A"), "properties": { "next": format!("p{}.A", n + 1) } });
    let definition = json!({
        "canonicalName": "a.B",
        "methods": [{ "name": "first", "returnType": "p0.A" }],
        "types": Vec::from_iter((0..10_000).map(class)),
    });
    let directory = TempDir::new().unwrap();
    let file = write(&directory, "chain.json", definition.to_string());
    let ended = run(&format!("stubs --definition {file}")).succeeds();
    assert_has(&ended.stdout, &["pub struct P9999A"]);
}

#[test]
fn a_malformed_definition_is_refused_without_being_quoted() {
    let directory = TempDir::new().unwrap();
    let hostile = json!({ "canonicalName": HOSTILE }).to_string();
    for (json, cause) in [
        (
            r#"{"canonicalName": "a.B", "methods": "sesame"}"#,
            "malformed at line 1",
        ),
        (&hostile, "no Java interface"),
    ] {
        let file = write(&directory, "bad.json", json);
        let ended = run(&format!("stubs --definition {file}")).fails(2, cause);
        assert_harmless(&ended.stderr);
        assert!(!ended.stderr.contains("sesame"));
    }
}

#[test]
fn a_registry_out_of_reach_is_a_failure() {
    let (_port, address) = closed_port();
    let url = format!("zookeeper://{address}");
    let run = |words: &str| {
        run(&format!("{words} --registry-timeout 50ms")).fails(1, "could not be reached")
    };
    run(&format!("list {url}"));
    run(&format!("list {url}/a.B"));
    run(&format!("stubs {url}/a.B"));
    run(&format!("bench {url}"));
    let ended = run(&format!("call {url}/a.B --method a --json"));
    assert!(ended.json()["error"].is_string());
}

#[test]
fn mistakes_exit_with_2_without_waiting_for_the_registry() {
    let (_port, address) = closed_port();
    let (url, serve) = (
        format!("zookeeper://{address}"),
        "serve --listen 127.0.0.1:0",
    );
    for (words, fix) in [
        (format!("list nacos://{address}?password=a"), "Nacos needs"),
        (format!("list dubbo://{address}"), "zookeeper://"),
        (format!("list {url}?session=soon"), "session"),
        (format!("stubs {url}"), "names no service"),
        (format!("call {url} --method a"), "names no service"),
        (format!("call {url}/a.B --code 1"), "rocketmq:// URL"),
        (format!("call {url}/a.B --heart"), "not of a registry"),
        (
            format!("call dubbo://{address}/a.B --method a --arg 7"),
            "TYPE:JSON",
        ),
        (format!("{serve} --register {url}/a.B"), "no service"),
        (
            format!("{serve} --register {url} --advertise 0.0.0.0:1"),
            "advertise",
        ),
        (format!("{serve} --application a"), "--register"),
    ] {
        println!("{words}");
        assert_eq!(run(&words).fails(2, fix).stdout, "");
    }
}
