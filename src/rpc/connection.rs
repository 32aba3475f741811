//! What a core runs for each socket.

use std::any::Any;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Context;

use super::inbound::{AnyDispatchers, AnyService};
use super::session::Session;
use crate::CloseReason;
use crate::protocol::BadFrame;
use crate::runtime::{self, Next};
use crate::transport::{Transport, diagnose};

/// A session, and the dispatcher of its protocol.
pub(super) struct Connection {
    pub(super) session: Session,
    protocol: Spoken,
    dispatcher: Option<Box<dyn Any>>,
}

enum Spoken {
    OneOf(Arc<Vec<Arc<dyn AnyService>>>),
    Known(Rc<dyn AnyDispatchers>),
}

impl Connection {
    pub(super) fn new(session: Session, services: Arc<Vec<Arc<dyn AnyService>>>) -> Self {
        Self {
            session,
            protocol: Spoken::OneOf(services),
            dispatcher: None,
        }
    }

    /// The service that the connection is for, once its first bytes tell.
    #[cold]
    fn identify(
        session: &mut Session,
        services: &[Arc<dyn AnyService>],
    ) -> Option<Arc<dyn AnyService>> {
        let transport = &session.transport;
        if let [only] = services {
            return transport.has_opened().then(|| only.clone());
        }
        let head = Some(transport.input()).filter(|head| !head.is_empty())?;
        let mut undecided = false;
        for service in services {
            match service.recognizes(head) {
                Some(true) => return Some(service.clone()),
                verdict => undecided |= verdict.is_none() && head.len() < MAX_SNIFF,
            }
        }
        if !undecided {
            let names: Vec<&str> = services.iter().map(|it| it.name()).collect();
            let cause = format!("its first bytes are not {}", names.join(" or "));
            let reason = diagnose(head, BadFrame::Malformed(cause));
            session.begin_turn();
            session.reject_input(reason);
        }
        None
    }
}

impl runtime::Connection for Connection {
    fn transport(&mut self) -> &mut Transport {
        &mut self.session.transport
    }

    fn serve(&mut self, cx: &mut Context<'_>) {
        let session = &mut self.session;
        // First, so that the listener can tell the protocol of a port that has only one.
        if let Spoken::OneOf(services) = &self.protocol
            && let Some(service) = Self::identify(session, services)
        {
            self.protocol = Spoken::Known(service.dispatchers(session));
        }
        session.begin_turn();
        match &self.protocol {
            Spoken::Known(dispatchers) => dispatchers.serve(&mut self.dispatcher, session, cx),
            Spoken::OneOf(_) => session.read_mail_without_replies(),
        }
        // A transition can fail calls that held back a reply, or leave a confirmation hopeless.
        if session.end_turn() {
            cx.waker().wake_by_ref();
        }
    }

    fn handle_timeout(&mut self) {
        self.session.handle_timeout();
    }

    fn stop(&mut self) {
        self.session.set.note_shutdown();
        self.session.stop();
    }

    fn abort(&mut self, reason: CloseReason) {
        self.session.abort(reason);
    }

    fn prefetch(&self) {
        self.session.channel.0.prefetch();
    }

    fn observe(&mut self) -> Next {
        self.session.account();
        match self.session.try_finish() {
            true => Next::Finish,
            false => Next::Wait(self.session.deadline()),
        }
    }
}

/// How many bytes the protocols of a port get to recognise their own.
const MAX_SNIFF: usize = 64;
