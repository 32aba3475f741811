//! Who is in which consumer group.
//!
//! Consumers share out a topic's queues by themselves. The broker only lists a group's members, and
//! tells them when that list has changed.

use std::collections::{BTreeSet, HashMap};

use parking_lot::Mutex;
use ringwire::Channel;
use ringwire::rocketmq::{Command, Request};
use serde::Deserialize;
use serde_json::json;

use crate::common::Reply;
use crate::common::wire::code;

/// The clients, by their channel's id. One that falls silent needs no timer here, because the server
/// closes idle connections.
#[derive(Default)]
pub struct Groups(Mutex<HashMap<u64, Member>>);

impl Groups {
    /// A heartbeat names every group that its client is in.
    pub fn heartbeat(&self, request: &Request) -> Reply {
        let Heartbeat { id, consumers } = request.body_as()?;
        let longest = consumers.iter().map(|c| c.group_name.len()).max();
        if consumers.len() > 1024 || longest > Some(255) || id.len() > 255 {
            return Err("a heartbeat may name 1024 groups, and a name may have 255 bytes".into());
        }
        let groups = consumers.into_iter().map(|c| c.group_name).collect();
        let channel = request.channel().clone();
        let (key, mut members) = (channel.id(), self.0.lock());
        let before = members.insert(
            key,
            Member {
                channel,
                id,
                groups,
            },
        );
        let before = before.map(|member| member.groups).unwrap_or_default();
        notify(&members, &(&before ^ &members[&key].groups));
        Ok(Command::new(code::SUCCESS))
    }

    pub fn unregister(&self, request: &Request) -> Reply {
        let mut members = self.0.lock();
        if let Some(group) = request.ext_opt("consumerGroup")
            && let Some(member) = members.get_mut(&request.channel().id())
            && let Some(left) = member.groups.take(group)
        {
            notify(&members, &[left].into());
        }
        Ok(Command::new(code::SUCCESS))
    }

    pub fn disconnect(&self, channel: &Channel) {
        let mut members = self.0.lock();
        if let Some(member) = members.remove(&channel.id()) {
            notify(&members, &member.groups);
        }
    }

    pub fn list(&self, request: &Request) -> Reply {
        let (group, members) = (request.ext("consumerGroup")?, self.0.lock());
        let in_group = members.values().filter(|m| m.groups.contains(group));
        let ids: BTreeSet<_> = in_group.map(|member| &member.id).collect();
        if ids.is_empty() {
            return Err("the group has no consumer".into());
        }
        Ok(Command::new(code::SUCCESS).with_body_from(&json!({ "consumerIdList": ids }))?)
    }
}

/// Calls the clients, over the connections that they made, without waiting for any of them.
fn notify(members: &HashMap<u64, Member>, changed: &BTreeSet<String>) {
    for member in members.values() {
        for group in member.groups.intersection(changed) {
            let notice = Command::new(code::GROUP_CHANGED).with_ext("consumerGroup", group);
            // A client too far behind to take it still rebalances by itself, every 20 seconds.
            _ = member.channel.send(notice).forget();
        }
    }
}

struct Member {
    channel: Channel,
    id: String,
    groups: BTreeSet<String>,
}

#[derive(Deserialize)]
struct Heartbeat {
    #[serde(rename = "clientID")]
    id: String,
    #[serde(rename = "consumerDataSet", default)]
    consumers: Vec<Consumer>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Consumer {
    group_name: String,
}
