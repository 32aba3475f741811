//! The brokers that are alive. Every answer is worked out from this one table.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use parking_lot::RwLock;
use ringwire::Channel;
use ringwire::rocketmq::{Command, Request};
use serde_json::json;

use crate::common::Reply;
use crate::common::wire::{
    BrokerData, Identity, QueueData, Queues, Registration, TopicRoute, checksum, code,
};

#[derive(Default)]
pub struct Registry {
    /// By name and id, so that a master comes just ahead of its replicas.
    brokers: RwLock<BTreeMap<(String, u64), Broker>>,
}

pub struct Broker {
    pub channel: Channel,
    pub seen: Instant,
    identity: Identity,
    topics: BTreeMap<String, Queues>,
}

impl Registry {
    pub fn register(&self, request: &Request) -> Reply {
        let identity: Identity = request.ext_as()?;
        let announced: u32 = request.parse_ext("bodyCrc32")?;
        if announced != 0 && announced != checksum(request.body()) {
            return Err("crc32 not match".into());
        }
        let listed = request.body_as::<Registration>()?.topics.topic_config_table;

        let key = (identity.broker_name.clone(), identity.broker_id);
        let mut brokers = self.brokers.write();
        let known = brokers.get(&key).map(|old| &old.topics);
        let is_new = |name: &&String| known.is_none_or(|known| !known.contains_key(*name));
        let added = listed.keys().filter(is_new).count();
        let own = known.map_or(0, BTreeMap::len) + added;
        let all = brokers.values().map(|it| it.topics.len()).sum::<usize>() + added;
        let crowded = known.is_none() && brokers.len() >= 256;
        let names = [&identity.cluster_name, &key.0, &identity.broker_addr];
        let is_long = listed.keys().chain(names).any(|name| name.len() > 255);
        if crowded || own > 100_000 || all > 1_000_000 || is_long {
            let limits = "256 brokers, 100,000 topics each, a million in all, and 255 bytes a name";
            return Err(format!("the limits are {limits}").into());
        }
        // A broker that has created a topic lists only that one, so add to what we know.
        let mut topics = brokers
            .remove(&key)
            .map(|old| old.topics)
            .unwrap_or_else(|| {
                tracing::info!(?identity, "a broker registered");
                BTreeMap::new()
            });
        topics.extend(listed.into_iter().map(|(name, topic)| (name, topic.queues)));
        let broker = Broker {
            channel: request.channel().clone(),
            seen: request.arrived(),
            identity,
            topics,
        };
        brokers.insert(key, broker);
        Ok(Command::new(code::SUCCESS))
    }

    pub fn unregister(&self, request: &Request) -> Reply {
        let identity: Identity = request.ext_as()?;
        self.forget("it unregistered", |broker| broker.identity == identity);
        Ok(Command::new(code::SUCCESS))
    }

    pub fn forget(&self, why: &str, is_gone: impl Fn(&Broker) -> bool) {
        let mut brokers = self.brokers.write();
        for (_, Broker { identity, .. }) in brokers.extract_if(.., |_, broker| is_gone(broker)) {
            tracing::info!(?identity, "forgot a broker: {why}");
        }
    }

    pub fn route(&self, topic: &str) -> Reply {
        let brokers = self.brokers.read();
        let holders = || brokers.values().filter(|b| b.topics.contains_key(topic));
        let mut queue_datas: Vec<_> = holders()
            .map(|broker| QueueData {
                broker_name: broker.identity.broker_name.clone(),
                queues: broker.topics[topic],
            })
            .collect();
        queue_datas.dedup_by(|replica, master| replica.broker_name == master.broker_name);
        if queue_datas.is_empty() {
            return Ok(Command::new(code::TOPIC_NOT_EXIST).with_remark("no broker has this topic"));
        }
        let route = TopicRoute {
            broker_datas: by_name(holders()).into_values().collect(),
            queue_datas,
        };
        Ok(Command::new(code::SUCCESS).with_body_from(&route)?)
    }

    pub fn clusters(&self) -> Reply {
        let brokers = by_name(self.brokers.read().values());
        let mut clusters: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
        for (name, broker) in &brokers {
            clusters.entry(&broker.cluster).or_default().push(name);
        }
        let info = json!({ "brokerAddrTable": brokers, "clusterAddrTable": clusters });
        Ok(Command::new(code::SUCCESS).with_body_from(&info)?)
    }

    pub fn topics(&self) -> Reply {
        let brokers = self.brokers.read();
        let topics: BTreeSet<_> = brokers.values().flat_map(|b| b.topics.keys()).collect();
        Ok(Command::new(code::SUCCESS).with_body_from(&json!({ "topicList": topics }))?)
    }
}

/// Puts each master together with its replicas.
fn by_name<'a>(brokers: impl Iterator<Item = &'a Broker>) -> BTreeMap<String, BrokerData> {
    let mut named = BTreeMap::new();
    for Broker { identity, .. } in brokers {
        let data = named.entry(identity.broker_name.clone());
        let data = data.or_insert_with(|| BrokerData {
            cluster: identity.cluster_name.clone(),
            broker_name: identity.broker_name.clone(),
            broker_addrs: BTreeMap::new(),
        });
        let address = identity.broker_addr.clone();
        data.broker_addrs.insert(identity.broker_id, address);
    }
    named
}
