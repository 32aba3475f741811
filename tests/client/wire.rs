//! The same small service in each protocol.

use std::time::Duration;

use ringwire::Router;
use ringwire::dubbo::{Dubbo, Invocation, Reply, Service};
use ringwire::protocol::Protocol;
use ringwire::rocketmq::{Command, RocketMq, code};

pub trait Wire: Protocol {
    /// Answers with `number`, after `delay`.
    fn router(number: usize, delay: Duration) -> Router<Self>;

    fn request() -> Self::Request;

    /// Panics on any reply but that answer.
    fn served_by(reply: Self::Reply) -> usize;
}

impl Wire for RocketMq {
    fn router(number: usize, delay: Duration) -> Router<Self> {
        Router::<Self>::new().route(1, async move |_| {
            tokio::time::sleep(delay).await;
            Ok(Command::new(code::SUCCESS).with_remark(number))
        })
    }

    fn request() -> Command {
        Command::new(1)
    }

    fn served_by(reply: Command) -> usize {
        assert_eq!(reply.code(), code::SUCCESS);
        reply.remark().unwrap().parse().unwrap()
    }
}

impl Wire for Dubbo {
    fn router(number: usize, delay: Duration) -> Router<Self> {
        let service = Service::new("a.Who").method("who", async move || {
            tokio::time::sleep(delay).await;
            Ok(number as i32)
        });
        service.into()
    }

    fn request() -> Invocation {
        Invocation::new("who()", ()).to("a.Who")
    }

    fn served_by(reply: Reply) -> usize {
        reply.decode::<i32>().unwrap() as usize
    }
}
