//! Some of Otter's own events, and a manager that serves them as the Java peer does.

use ringwire::java::Date;
use ringwire::otter::{Carrier, Client, ErrorKind, Event, Handlers, Heart};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
#[serde(
    rename = "com.alibaba.otter.shared.communication.model.config.FindNodeEvent#476657754177940448"
)]
pub struct FindNode {
    pub nid: Option<i64>,
}

impl Event for FindNode {
    const NAME: &str =
        "com.alibaba.otter.shared.communication.model.config.ConfigEventType.findNode";
    const IDEMPOTENT: bool = true;
    type Reply = Option<Node>;
}

#[derive(Serialize, Deserialize)]
#[serde(
    rename = "com.alibaba.otter.shared.communication.model.config.FindTaskEvent#476657754177940448"
)]
pub struct FindTask {
    pub nid: Option<i64>,
}

impl Event for FindTask {
    const NAME: &str =
        "com.alibaba.otter.shared.communication.model.config.ConfigEventType.findTask";
    type Reply = Vec<String>;
}

#[derive(Serialize, Deserialize)]
#[serde(
    rename = "com.alibaba.otter.shared.communication.model.arbitrate.NodeAlarmEvent#476657754177940448"
)]
struct NodeAlarm {
    nid: Option<i64>,
    title: String,
}

impl Event for NodeAlarm {
    const NAME: &str =
        "com.alibaba.otter.shared.communication.model.arbitrate.ArbitrateEventType.nodeAlarm";
    type Reply = ();
}

/// The manager's handler wants a `FindCanal<String>`, which a null does not fit.
#[derive(Serialize, Deserialize)]
#[serde(
    rename = "com.alibaba.otter.shared.communication.model.canal.FindCanalEvent#476657754177940448"
)]
struct FindCanal<T> {
    destination: T,
}

impl<T: Serialize + serde::de::DeserializeOwned + 'static> Event for FindCanal<T> {
    const NAME: &'static str =
        "com.alibaba.otter.shared.communication.model.canal.CanalEventType.findCanal";
    type Reply = ();
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(
    rename = "com.alibaba.otter.shared.common.model.config.node.Node#1427704645257914286",
    rename_all = "camelCase"
)]
pub struct Node {
    id: Option<i64>,
    name: String,
    status: Status,
    parameters: Parameters,
    gmt_create: Date,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(
    rename = "com.alibaba.otter.shared.common.model.config.node.NodeStatus",
    rename_all = "UPPERCASE"
)]
enum Status {
    Start,
    Stop,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(
    rename = "com.alibaba.otter.shared.common.model.config.node.NodeParameter#-4788966688697451950",
    rename_all = "camelCase"
)]
struct Parameters {
    mbean_port: Option<i32>,
    use_external_ip: Option<bool>,
}

pub fn find_node(id: i64) -> FindNode {
    FindNode { nid: Some(id) }
}

pub fn node(id: i64) -> Node {
    Node {
        id: Some(id),
        name: format!("节点 {id}"),
        status: Status::Start,
        parameters: Parameters {
            mbean_port: Some(2090),
            use_external_ip: Some(true),
        },
        gmt_create: Date(1_700_000_000_000),
    }
}

pub fn manager() -> Handlers {
    Handlers::new()
        .with(async |event: FindNode| match event.nid.unwrap() {
            id @ ..0 => Err(format!("no node {id}").into()),
            0 => Ok(None),
            id => Ok(Some(node(id))),
        })
        .with(async |event: NodeAlarm| {
            assert_eq!((event.nid, &*event.title), (Some(7), "延迟"));
            Ok(())
        })
        .with(async |_: FindCanal<String>| Ok(()))
}

/// Tries every kind of outcome on a manager whose failing handler throws a `thrown`.
pub async fn call_everything<C: Carrier>(client: &Client<C>, thrown: &str) {
    let heart = Heart::default();
    assert_eq!(client.call(&heart).await.unwrap(), heart);
    assert_eq!(client.call(&find_node(7)).await.unwrap(), Some(node(7)));
    assert_eq!(client.call(&find_node(0)).await.unwrap(), None);
    let (nid, title) = (Some(7), "延迟".into());
    client.call(&NodeAlarm { nid, title }).await.unwrap();

    let error = client.call(&FindTask { nid }).await.unwrap_err();
    assert!(
        matches!(error.kind(), ErrorKind::NoHandler(name) if name == "findTask"),
        "{error}"
    );
    let misfit = FindCanal { destination: () };
    let error = client.call(&misfit).await.unwrap_err();
    assert!(
        matches!(error.kind(), ErrorKind::Mismatch(why) if why.contains("indCanal]")),
        "{error}"
    );
    let error = client.call(&find_node(-1)).await.unwrap_err();
    let ErrorKind::Failed(cause) = error.kind() else {
        panic!("{error}");
    };
    assert_eq!(cause.to_string(), format!("{thrown}: no node -1"));
}
