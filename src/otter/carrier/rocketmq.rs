//! Events over RocketMQ remoting: the same Java objects, as Hessian bodies under one request code.

use super::{Carrier, ErrorKind};
use crate::dubbo::Exception;
use crate::java::{self, Format, Reader, Value, Writer};
use crate::rocketmq::{Command, RocketMq, code};

impl Carrier for RocketMq {
    fn event_route() -> i32 {
        EVENT
    }

    fn pack_event(event: Value) -> Result<Command, java::Error> {
        pack(EVENT, &event)
    }

    fn unpack_event(request: &Command) -> Result<Value, java::Error> {
        unpack(request)
    }

    fn pack_reply(outcome: Result<Value, Exception>) -> Result<Command, java::Error> {
        match outcome {
            Ok(value) => pack(code::SUCCESS, &value),
            Err(thrown) => pack(THROWN, &thrown.object().clone().into()),
        }
    }

    fn unpack_reply(reply: &Command) -> Result<Value, ErrorKind> {
        if reply.code() == code::SUCCESS {
            return Ok(unpack(reply)?);
        }
        if reply.code() == THROWN
            && let Value::Object(thrown) = unpack(reply)?
        {
            return Err(Exception::from(thrown).into());
        }
        let (code, remark) = (reply.code(), reply.remark().unwrap_or_default().trim());
        Err(ErrorKind::Refused(format!("code {code}: {remark}")))
    }
}

fn pack(code: i32, value: &Value) -> Result<Command, java::Error> {
    let mut body = Vec::new();
    Writer::new(Format::Hessian2, &mut body).write_value(value)?;
    Ok(Command::new(code).with_body(body))
}

fn unpack(command: &Command) -> Result<Value, java::Error> {
    Reader::new(Format::Hessian2, command.body_bytes()).read_value()
}

const EVENT: i32 = 9100;
/// The code of a reply whose body is an exception.
const THROWN: i32 = 9101;
