//! Who is in which consumer group.
//!
//! Consumers share out a topic's queues by themselves. The broker only lists a group's members, and
//! tells them when that list has changed.

use std::collections::{BTreeSet, HashMap};
use std::mem;
use std::time::Duration;

use parking_lot::Mutex;
use ringwire::Channel;
use ringwire::rocketmq::{Command, Request};
use serde::Deserialize;
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::common::Reply;
use crate::common::wire::code;

#[derive(Default)]
pub struct Groups {
    /// The clients, by their channel's id.
    members: Mutex<HashMap<u64, Member>>,
    /// The groups whose members have yet to hear of a change.
    changed: Mutex<BTreeSet<String>>,
}

impl Groups {
    /// A heartbeat names every group that its client is in.
    pub fn heartbeat(&self, request: &Request) -> Reply {
        let Heartbeat { id, consumers } = request.body_as()?;
        let longest = consumers.iter().map(|c| c.group_name.len()).max();
        if consumers.len() > 1024 || longest > Some(255) || id.len() > 255 {
            return Err("a heartbeat may name 1024 groups, and a name may have 255 bytes".into());
        }
        let groups = consumers.into_iter().map(|c| c.group_name).collect();
        let (channel, seen) = (request.channel().clone(), Instant::now());
        let (key, mut members) = (channel.id(), self.members.lock());
        // `Closed` does not wait for a handler that a hook has delayed, and will not come again.
        if !channel.is_connected() {
            return Err("the connection has closed".into());
        }
        let member = Member {
            channel,
            id,
            groups,
            seen,
        };
        let before = members.insert(key, member);
        let before = before.map(|member| member.groups).unwrap_or_default();
        self.note_changes(&before ^ &members[&key].groups);
        Ok(Command::new(code::SUCCESS))
    }

    pub fn unregister(&self, request: &Request) -> Reply {
        if let Some(group) = request.ext_opt("consumerGroup")
            && let Some(member) = self.members.lock().get_mut(&request.channel().id())
        {
            self.note_changes(member.groups.take(group));
        }
        Ok(Command::new(code::SUCCESS))
    }

    pub fn disconnect(&self, channel: &Channel) {
        if let Some(member) = self.members.lock().remove(&channel.id()) {
            self.note_changes(member.groups);
        }
    }

    pub fn list(&self, request: &Request) -> Reply {
        let (group, members) = (request.ext("consumerGroup")?, self.members.lock());
        let in_group = members.values().filter(|m| m.groups.contains(group));
        let ids: BTreeSet<_> = in_group.map(|member| &member.id).collect();
        if ids.is_empty() {
            return Err("the group has no consumer".into());
        }
        Ok(Command::new(code::SUCCESS).with_body_from(&json!({ "consumerIdList": ids }))?)
    }

    /// Drops silent members and sends the notices, for ever. It goes at its own pace, so that no flood of
    /// heartbeats becomes a larger one of notices.
    pub async fn maintain(&self) {
        loop {
            sleep(TICK).await;
            // The server's idle timeout would not do, since our own notices count as traffic.
            let is_silent = |_: &u64, member: &mut Member| member.seen.elapsed() > MAX_SILENCE;
            for (_, member) in self.members.lock().extract_if(is_silent) {
                self.note_changes(member.groups);
            }
            let changed = mem::take(&mut *self.changed.lock());
            for group in changed {
                self.notify(&group);
                sleep(Duration::from_millis(1)).await;
            }
        }
    }

    /// A client that misses a notice still rebalances by itself, every 20 seconds.
    fn note_changes(&self, groups: impl IntoIterator<Item = String>) {
        let mut changed = self.changed.lock();
        let room = MAX_CHANGED - changed.len();
        changed.extend(groups.into_iter().take(room));
    }

    /// Calls the clients, over the connections that they made, without waiting for any of them.
    fn notify(&self, group: &str) {
        let notice = Command::new(code::GROUP_CHANGED).with_ext("consumerGroup", group);
        for member in self.members.lock().values() {
            if member.groups.contains(group) && member.channel.is_writable() {
                _ = member.channel.send(notice.clone()).forget();
            }
        }
    }
}

struct Member {
    channel: Channel,
    id: String,
    groups: BTreeSet<String>,
    seen: Instant,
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

const TICK: Duration = Duration::from_millis(100);
/// Clients send a heartbeat every 30 seconds.
const MAX_SILENCE: Duration = Duration::from_secs(120);
const MAX_CHANGED: usize = 4096;
