//! ringwire against RocketMQ's own client and server. `ci/interop/rocketmq.sh` builds the Java
//! side and runs these scenarios once for each release.

mod acl;
mod calls;
mod differences;
mod drain;
mod java;
mod ours;
mod pair;
mod refusals;
#[path = "../rocketmq/report.rs"]
mod report;
#[path = "../support/mod.rs"]
mod support;
mod tls;
mod wire;

use ringwire::rocketmq::{Command, Header};

const FORMATS: [Header; 2] = [Header::Json, Header::Binary];

// Both sides serve these codes alike.
/// Is answered with its own remark, ext fields and body.
const MIRROR: i32 = 9001;
/// Makes the handler fail with the request's remark.
const FAIL: i32 = 9002;
/// Is rejected as busy.
const REJECT: i32 = 9003;

fn plain(body: impl ToString) -> Command {
    Command::new(MIRROR).with_body(body.to_string())
}

/// Text that one JSON writer or another escapes, in every place that holds text.
fn awkward() -> Command {
    let controls: String = ('\0'..' ').chain('\u{7f}'..='\u{a0}').collect();
    Command::new(MIRROR)
        .with_remark("é 消息 🚀 \"quoted\" \\ / \n")
        .with_ext("controls", controls)
        .with_ext("separators", "\u{2028}\u{2029}\u{feff}\u{ffff}")
        .with_ext("markup", "<a href='x'>&\\u0041</a>")
        .with_ext("主题🚀", "订单")
        .with_ext("key \"\\\t\u{1}", "Latin-1 alone: ÿé")
        .with_ext("null", "null")
        .with_ext("number", "007")
        .with_body(b"\0\xff\xfe not UTF-8".as_slice())
}

/// The fields of a producer's `SendMessageRequestHeaderV2`.
fn send_message() -> Command {
    let properties = "KEYS\u{1}订单-7\u{2}TAGS\u{1}paid\u{2}";
    let values = [
        "group",
        "orders",
        "TBW102",
        "4",
        "3",
        "0",
        "1700000000000",
        "0",
        properties,
    ];
    let fields = ('a'..).zip(values);
    let flags = plain("payload").with_ext("k", false).with_ext("m", false);
    fields.fold(flags, |command, (key, value)| {
        command.with_ext(key.to_string(), value)
    })
}
