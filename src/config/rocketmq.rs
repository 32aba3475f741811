//! The server and client keys of RocketMQ's transport.

use std::net::Ipv6Addr;
use std::time::Duration;

use super::Config;
use super::properties::{Entry, Properties};
use crate::Error;
use crate::rocketmq::Header;

/// Every key that [`apply`] takes.
pub(super) fn keys() -> impl Iterator<Item = &'static str> {
    let numbers = NUMBERS.iter().map(|(key, _)| key);
    let without_effect = WITHOUT_EFFECT.iter().flat_map(|(keys, _)| *keys);
    numbers
        .chain(without_effect)
        .chain(&ACL)
        .chain(&OTHERS)
        .copied()
}

pub(super) fn apply(file: &mut Properties, config: &mut Config) -> Result<(), Error> {
    for (key, set) in NUMBERS {
        if let Some(entry) = file.take(key) {
            set(config, entry.number()? as usize);
            check(config, &entry)?;
        }
    }
    listen(file, config)?;
    advertise(file, config);
    watermarks(file, config)?;
    if is_off(file, "enableShutdownGracefully")? {
        config.server.grace = Duration::ZERO;
    }
    if is_off(file, "serverPooledByteBufAllocatorEnable")? {
        config.runtime.buffer_pool = 0;
    }
    if let Some(entry) = file.take("rocketmq.serialize.type") {
        let header = entry.choice(&[("JSON", Header::Json), ("ROCKETMQ", Header::Binary)])?;
        config.rocketmq = config.rocketmq.clone().header(header);
    }

    for (keys, why) in WITHOUT_EFFECT {
        for key in *keys {
            if let Some(entry) = file.take(key) {
                file.warn(&entry, format_args!("has no effect: {why}"));
            }
        }
    }
    for key in ACL {
        if let Some(entry) = file.take(key)
            && entry.flag()?
        {
            config.server.require_authentication = true;
            let effect = "accounts and permissions come from the application's hooks, \
                          not from RocketMQ's files";
            file.warn(&entry, effect);
        }
    }
    let advice = "has no effect: use the broker.conf key for this JVM property";
    file.warn_of_rest(|key| key.starts_with("com.rocketmq.remoting."), advice);
    let advice = "has no effect: the key that requires authentication is aclEnable";
    file.warn_of_rest(|key| key.contains("acl") && key.contains("enable"), advice);
    Ok(())
}

fn listen(file: &mut Properties, config: &mut Config) -> Result<(), Error> {
    let known = config.listen.as_deref().and_then(|it| it.rsplit_once(':'));
    let (host, port) = known.unwrap_or(("0.0.0.0", "10911"));
    let (mut host, mut port) = (host.to_owned(), port.to_owned());
    if let Some(entry) = file.take("listenPort") {
        port = entry.parse::<u16>("a port from 0 to 65535")?.to_string();
        config.listen = Some(format!("{host}:{port}"));
    }
    if let Some(entry) = file.take("bindAddress") {
        host = host_of(&entry)?;
        config.listen = Some(format!("{host}:{port}"));
        let refused = |_| entry.expected("an IP address or host name");
        config.check().map_err(refused)?;
    }
    Ok(())
}

/// A file may be shared with a Java broker, and hold a placeholder here. So a bad value only gets a warning.
fn advertise(file: &mut Properties, config: &mut Config) {
    let Some(entry) = file
        .take("brokerIP1")
        .filter(|_| config.server.advertise.is_none())
    else {
        return;
    };
    config.server.advertise = host_of(&entry).ok();
    if config.server.advertise.is_none() || config.check().is_err() {
        config.server.advertise = None;
        file.warn(&entry, "has no effect: it is no IP address or host name");
    }
}

fn host_of(entry: &Entry) -> Result<String, Error> {
    let host = entry.text()?;
    Ok(match host.parse::<Ipv6Addr>() {
        Ok(_) => format!("[{host}]"),
        Err(_) => host.into(),
    })
}

fn watermarks(file: &mut Properties, config: &mut Config) -> Result<(), Error> {
    let mut mark = |key| match file.take(key) {
        Some(entry) => entry.number().map(|n| (n > 0).then_some((entry, n))),
        None => Ok(None),
    };
    let high = mark("writeBufferHighWaterMark")?;
    match (high, mark("writeBufferLowWaterMark")?) {
        (Some((_, high)), Some((entry, low))) => {
            for side in [&mut config.server.connection, &mut config.client.connection] {
                (side.high_watermark, side.low_watermark) = (high as usize, low as usize);
            }
            check(config, &entry)?;
        }
        (Some((entry, _)), None) | (None, Some((entry, _))) => {
            file.warn(&entry, "has no effect unless both water marks are set");
        }
        (None, None) => {}
    }
    Ok(())
}

fn is_off(file: &mut Properties, key: &str) -> Result<bool, Error> {
    file.take(key).map_or(Ok(false), |entry| Ok(!entry.flag()?))
}

/// The settings passed their checks before `entry` was applied, so a failure is its fault.
fn check(config: &Config, entry: &Entry) -> Result<(), Error> {
    config.check().map_err(|why| entry.refuse(why))
}

fn seconds(count: usize) -> Duration {
    Duration::from_secs(count as u64)
}

const ACL: [&str; 3] = ["aclEnable", "authenticationEnabled", "authorizationEnabled"];

const OTHERS: [&str; 8] = [
    "listenPort",
    "bindAddress",
    "brokerIP1",
    "writeBufferHighWaterMark",
    "writeBufferLowWaterMark",
    "enableShutdownGracefully",
    "serverPooledByteBufAllocatorEnable",
    "rocketmq.serialize.type",
];

type Setter = fn(&mut Config, usize);

#[rustfmt::skip]
const NUMBERS: &[(&str, Setter)] = &[
    ("serverSelectorThreads", |c, n| c.runtime.cores = n),
    ("serverCallbackExecutorThreads", |c, n| c.runtime.workers.threads = if n == 0 { 4 } else { n }),
    ("serverOnewaySemaphoreValue", |c, n| c.server.calls.max_oneway = n),
    ("serverAsyncSemaphoreValue", |c, n| c.server.calls.max_calls = n),
    ("serverChannelMaxIdleTimeSeconds", |c, n| c.server.connection.idle_timeout = seconds(n)),
    ("serverSocketSndBufSize", |c, n| c.server.connection.send_buffer = n),
    ("serverSocketRcvBufSize", |c, n| c.server.connection.receive_buffer = n),
    ("serverSocketBacklog", |c, n| c.server.backlog = n as u32),
    ("shutdownWaitTimeSeconds", |c, n| c.server.grace = seconds(n)),
    ("clientOnewaySemaphoreValue", |c, n| c.client.calls.max_oneway = n),
    ("clientAsyncSemaphoreValue", |c, n| c.client.calls.max_calls = n),
    ("connectTimeoutMillis", |c, n| c.client.connect_timeout = Duration::from_millis(n as u64)),
    ("clientChannelMaxIdleTimeSeconds", |c, n| c.client.connection.idle_timeout = seconds(n)),
    ("clientSocketSndBufSize", |c, n| c.client.connection.send_buffer = n),
    ("clientSocketRcvBufSize", |c, n| c.client.connection.receive_buffer = n),
    ("com.rocketmq.remoting.frameMaxLength", |c, n| c.rocketmq = c.rocketmq.clone().max_frame(n)),
];

#[rustfmt::skip]
const WITHOUT_EFFECT: &[(&[&str], &str)] = &[
    (
        &["serverWorkerThreads", "serverNettyWorkerGroupEnable", "clientWorkerThreads", "disableNettyWorkerGroup"],
        "frames are decoded on the cores (runtime.cores)",
    ),
    (
        &["clientCallbackExecutorThreads", "disableCallbackExecutor"],
        "runtime.workers and client.dispatch place callbacks",
    ),
    (&["useEpollNativeSelector"], "runtime.backend chooses the back end"),
    (&["clientPooledByteBufAllocatorEnable"], "clients use the cores' buffers (runtime.buffer_pool)"),
    (&["clientCloseSocketIfTimeout"], "one timeout never closes a connection"),
    (&["enableReconnectForGoAway", "enableTransparentRetry"], "client.retries decides on sending again"),
    (
        &["scanAvailableNameSrv", "channelNotActiveInterval", "maxReconnectIntervalTimeSeconds"],
        "client.reconnect and client.reconnect_max govern lost connections",
    ),
    (&["socksProxyConfig", "com.rocketmq.socks.proxy.config"], "connections are made directly, not through SOCKS"),
];
