//! RocketMQ's application protocol, as far as the examples speak it to each other.
//!
//! A header is a struct that travels as a command's ext fields, and a body one that travels as JSON.
//! Fields that we do not name are ignored.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Request codes, and the reply codes beyond the transport's own.
pub mod code {
    pub use ringwire::rocketmq::code::*;

    // To a name server.
    pub const REGISTER_BROKER: i32 = 103;
    pub const UNREGISTER_BROKER: i32 = 104;
    pub const GET_ROUTE: i32 = 105;
    pub const GET_CLUSTER_INFO: i32 = 106;
    pub const GET_TOPIC_LIST: i32 = 206;

    // To a broker.
    pub const SEND: i32 = 10;
    pub const SEND_V2: i32 = 310;
    pub const SEND_BATCH: i32 = 320;
    pub const PULL: i32 = 11;
    pub const LITE_PULL: i32 = 361;
    pub const QUERY_OFFSET: i32 = 14;
    pub const COMMIT_OFFSET: i32 = 15;
    pub const GET_MAX_OFFSET: i32 = 30;
    pub const GET_MIN_OFFSET: i32 = 31;
    pub const HEARTBEAT: i32 = 34;
    pub const UNREGISTER_CLIENT: i32 = 35;
    pub const GET_CONSUMER_LIST: i32 = 38;

    // To a consumer.
    pub const GROUP_CHANGED: i32 = 40;

    // Replies.
    pub const SERVICE_NOT_AVAILABLE: i32 = 14;
    pub const TOPIC_NOT_EXIST: i32 = 17;
    pub const PULL_NOT_FOUND: i32 = 19;
    pub const PULL_OFFSET_MOVED: i32 = 21;
    pub const QUERY_NOT_FOUND: i32 = 22;
}

/// The id of the one broker, among those that share a name, that takes writes.
pub const MASTER: u64 = 0;

/// Bits of [`Queues::perm`].
pub const READABLE: u32 = 4;
pub const WRITABLE: u32 = 2;

/// The header of [`code::REGISTER_BROKER`] and [`code::UNREGISTER_BROKER`].
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Identity {
    pub cluster_name: String,
    pub broker_name: String,
    pub broker_id: u64,
    pub broker_addr: String,
}

/// The body of [`code::REGISTER_BROKER`].
#[derive(Serialize, Deserialize)]
pub struct Registration {
    #[serde(rename = "topicConfigSerializeWrapper")]
    pub topics: Topics,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Topics {
    pub topic_config_table: BTreeMap<String, Topic>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Topic {
    pub topic_name: String,
    #[serde(flatten)]
    pub queues: Queues,
}

/// What one broker has of a topic.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Queues {
    pub read_queue_nums: u16,
    pub write_queue_nums: u16,
    pub perm: u32,
}

/// The body of the reply to [`code::GET_ROUTE`].
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TopicRoute {
    pub broker_datas: Vec<BrokerData>,
    pub queue_datas: Vec<QueueData>,
}

/// The brokers that share a name: a master and its replicas, by id.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BrokerData {
    pub cluster: String,
    pub broker_name: String,
    pub broker_addrs: BTreeMap<u64, String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct QueueData {
    pub broker_name: String,
    #[serde(flatten)]
    pub queues: Queues,
}

/// The header of the three sends. [`code::SEND`] spells the names out, and the others use letters.
#[derive(Default, Serialize, Deserialize)]
pub struct SendHeader<'a> {
    #[serde(rename = "a", alias = "producerGroup")]
    pub group: &'a str,
    #[serde(rename = "b", alias = "topic")]
    pub topic: &'a str,
    /// The topic that a stock broker copies to create a missing one.
    #[serde(rename = "c", alias = "defaultTopic")]
    pub template: &'a str,
    #[serde(rename = "d", alias = "defaultTopicQueueNums")]
    pub template_queues: u16,
    #[serde(rename = "e", alias = "queueId")]
    pub queue_id: u16,
    #[serde(rename = "f", alias = "sysFlag")]
    pub sys_flag: i32,
    #[serde(rename = "g", alias = "bornTimestamp")]
    pub born_at: u64,
    #[serde(rename = "h", alias = "flag")]
    pub flag: i32,
    #[serde(rename = "i", alias = "properties")]
    pub properties: Option<&'a str>,
    #[serde(rename = "m", alias = "batch", default)]
    pub batch: bool,
}

/// RocketMQ's checksum: CRC-32 without its top bit.
pub fn checksum(bytes: &[u8]) -> u32 {
    crc32fast::hash(bytes) & 0x7fff_ffff
}
