//! `ringwire call` against a stock provider.

use std::process::Command;

use crate::jvm::{Jvm, line};

#[test]
#[ignore = "run by ci/interop/dubbo.sh"]
fn the_command_sends_an_order_as_it_was_meant() {
    // Without these, the provider cannot call the getters of a time zone for a generic reply.
    let provider = Jvm::start(&[
        "--add-opens=java.base/java.time=ALL-UNNAMED",
        "--add-opens=java.base/sun.util.calendar=ALL-UNNAMED",
        "peer.Orders$Provider",
        PORT,
    ]);
    provider.expect("ready");
    let saved = |query, order: &str| call(query, "save", order).expect("save");

    let brief = r#"{"amount":"19.90","status":"PAID","items":[{"sku":5}],"stock":{"7":3}}"#;
    assert_eq!(
        saved("", brief),
        r#""19.90 PAID 5 3 null null 0.0 null null""#
    );

    // Dubbo 2.6 converts no text to `java.time`.
    if line() == "2.6" {
        return;
    }
    let full = r#"{"amount":12345678901234567890.10,"status":"PAID","items":[{"sku":5}],
        "stock":{"7":3},"created":1709211909000,"due":"2024-02-29T13:05:09","weight":1.50,
        "paid":{"class":"java.time.Instant","value":"2024-02-29T13:05:09.120Z"},
        "wait":{"class":"java.time.Duration","value":"PT90S"}}"#;
    let spelled = r#"{"amount":{"class":"java.math.BigDecimal","value":12345678901234567890.10},
        "status":{"class":"peer.Orders$Status","name":"PAID"},
        "items":[{"class":"peer.Orders$Item","sku":5}],
        "stock":{"class":"java.util.Map<Long,Integer>","value":{"7":3}},
        "created":{"class":"java.util.Date","value":1709211909000},"weight":1.50,
        "due":{"class":"java.time.LocalDateTime","value":"2024-02-29T13:05:09"},
        "paid":{"class":"java.time.Instant","value":"2024-02-29T13:05:09.120Z"},
        "wait":{"class":"java.time.Duration","value":"PT90S"}}"#;
    let meant = "\"12345678901234567890.10 PAID 5 3 1709211909000 2024-02-29T13:05:09 1.5 \
                 2024-02-29T13:05:09.120Z PT1M30S\"";
    assert_eq!(saved("", full), meant);
    assert_eq!(saved("generic=false", spelled), meant);

    // What either kind of call prints is taken back.
    for (query, order) in [("generic=false", spelled), ("", full)] {
        let printed = call(query, "same", order).unwrap();
        assert_eq!(saved("", &printed), meant);
    }

    let samples = |query| run(query, &["--method", "samples"]).unwrap();
    let plain = samples("");
    assert_has(
        &plain,
        &["2024-02-29T13:05:09.120+08:00[Asia/Shanghai]", "--02-29"],
    );
    assert_eq!(samples("generic=true"), plain);
    let raw = ["--method", "samples", "--attachment", "generic=raw.return"];
    assert_eq!(run("generic=true", &raw).unwrap(), plain);

    let thrown = call("", "refund", brief).unwrap_err();
    assert_has(&thrown, &["Refusal: no refund", "generic=false"]);
    let thrown = call("generic=false", "refund", spelled).unwrap_err();
    let cause = "Caused by: java.lang.IllegalStateException: ledger closed";
    assert_has(&thrown, &[r#"fields: {"code":402}"#, cause]);

    // Dubbo 2.7 runs the method with a null in place of what it cannot read.
    if line().starts_with('3') {
        let refused = call("generic=false", "save", brief).unwrap_err();
        assert_has(&refused, &["status 40 when it cannot read"]);
    }
}

fn call(query: &str, method: &str, order: &str) -> Result<String, String> {
    let order = format!("peer.Orders$Order:{order}");
    run(query, &["--method", method, "--arg", &order])
}

/// What the command printed: on success its result, and else all of it.
fn run(query: &str, flags: &[&str]) -> Result<String, String> {
    let url = format!("dubbo://127.0.0.1:{PORT}/peer.Orders?{query}");
    let output = Command::new(env!("CARGO_BIN_EXE_ringwire"))
        .args(["call", &url, "--timeout", "60s", "--raw"])
        .args(flags)
        .output()
        .unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    match output.status.success() {
        true => Ok(out.trim_end().into()),
        false => Err(out + &err),
    }
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| text.contains(part)), "{text}");
}

const PORT: &str = "20970";
