//! The path of a request, from its frame to its handler. Nothing here is shared between cores.

use std::cell::RefCell;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Instant;

use rustc_hash::FxHashMap;

use super::arrival::{Arrivals, Lender};
use super::handler::{self, Defer, Handler, guarded};
use super::metrics::Tally;
use super::responder::Owed;
use super::service::{Answer, Desk};
use super::{Handled, Host, Request, Responder, Route, Service};
use crate::connection::{Connection, Incoming};
use crate::protocol::{Refusal, Signal};
use crate::{Protocol, units};

pub(crate) trait Dispatcher {
    /// Starts the handler of every request that has arrived, and queues the replies that are ready.
    fn serve(&self, connection: &mut Connection, arrivals: &mut Arrivals);

    fn signal(&self, connection: &mut Connection, signal: Signal);
}

pub(super) fn for_this_core<P: Protocol>(
    service: Arc<Service<P>>,
    host: &Arc<Host>,
    core: usize,
) -> Rc<dyn Dispatcher> {
    thread_local! {
        static INSTANCES: RefCell<Vec<(usize, Weak<dyn Dispatcher>)>> = RefCell::default();
    }
    INSTANCES.with_borrow_mut(|instances| {
        instances.retain(|(_, instance)| instance.strong_count() > 0);
        let key = Arc::as_ptr(&service).addr();
        let known = instances.iter().find(|(other, _)| *other == key);
        known
            .and_then(|(_, known)| known.upgrade())
            .unwrap_or_else(|| {
                let instance: Rc<dyn Dispatcher> = Rc::new(Local {
                    routes: RefCell::new(Routes::new(&service, host, core)),
                    service,
                    host: host.clone(),
                    core,
                });
                instances.push((key, Rc::downgrade(&instance)));
                instance
            })
    })
}

struct Local<P: Protocol> {
    service: Arc<Service<P>>,
    host: Arc<Host>,
    core: usize,
    routes: RefCell<Routes<P>>,
}

impl<P: Protocol> Dispatcher for Local<P> {
    fn serve(&self, connection: &mut Connection, arrivals: &mut Arrivals) {
        let mut routes = self.routes.borrow_mut();
        if routes.version != self.service.router.version() {
            *routes = Routes::new(&self.service, &self.host, self.core);
        }
        let protocol = &*self.service.router.protocol;
        let mut batch = Batch {
            draining: connection.is_draining(),
            exhausted: self.host.is_exhausted(),
            arrived: connection.now(),
            arrivals: arrivals.begin(connection.now()),
            connection,
            protocol,
            run: None,
            roundabout: 0,
        };
        let mut last: Option<(&P::Route, &Station<P>)> = None;
        while let Some(incoming) = batch.connection.poll_request(protocol) {
            let key = P::route(&incoming.request);
            if last.is_none_or(|(same, _)| same != key) {
                last = routes.by_key.get_key_value(key);
            }
            batch.dispatch(last.map_or(&routes.otherwise, |found| found.1), incoming);
        }
        batch.record_run();
    }

    fn signal(&self, connection: &mut Connection, signal: Signal) {
        connection.signal(&*self.service.router.protocol, signal);
    }
}

/// A core's copy of a router's table.
struct Routes<P: Protocol> {
    version: u64,
    by_key: FxHashMap<P::Route, Station<P>>,
    otherwise: Station<P>,
}

impl<P: Protocol> Routes<P> {
    fn new(service: &Service<P>, host: &Arc<Host>, core: usize) -> Self {
        let version = service.router.version();
        let mut routes = service.router.routes();
        // Labels come from the router alone, so peers cannot add to them.
        let station = |label: String, route: Option<Arc<Route<P>>>| Station {
            desk: service.desk(host, label, core),
            staff: route.map(|route| {
                let handler = handler::instantiate(&route, host.handler_pool());
                (route, handler.into())
            }),
        };
        let otherwise = match routes.remove(&None) {
            None => station("(unsupported)".into(), None),
            fallback => station("(fallback)".into(), fallback),
        };
        let keyed = routes
            .into_iter()
            .filter_map(|(key, route)| Some((key?, route)));
        let by_key = keyed.map(|(key, route)| (key.clone(), station(key.to_string(), Some(route))));
        Self {
            version,
            by_key: by_key.collect(),
            otherwise,
        }
    }
}

struct Station<P: Protocol> {
    desk: Arc<Desk<P>>,
    staff: Option<Staff<P>>,
}

type Staff<P> = (Arc<Route<P>>, Rc<dyn Handler<P>>);

/// The requests that one read brought.
struct Batch<'a, P: Protocol> {
    connection: &'a mut Connection,
    arrivals: Lender<'a>,
    protocol: &'a P,
    arrived: Instant,
    draining: bool,
    exhausted: bool,
    /// Requests in a row that one route answered at once. They are timed and counted together.
    run: Option<(&'a Desk<P>, Tally)>,
    roundabout: usize,
}

impl<'a, P: Protocol> Batch<'a, P> {
    #[inline]
    fn dispatch(&mut self, station: &'a Station<P>, incoming: Incoming<P>) {
        let (desk, size) = (&station.desk, incoming.size);
        let ticket = (!incoming.oneway).then_some(incoming.ticket);
        let request = Request {
            message: incoming.request,
            arrival: self.arrivals.next(incoming.oneway),
        };
        let handler = match self.admit(station, &request, ticket) {
            Ok(handler) => handler,
            Err(refusal) => return self.write(desk, ticket, size, &refusal),
        };
        let weight = P::weight(&request);
        let defer = &mut || {
            let owed = Owed {
                desk: desk.clone(),
                ticket,
                size,
                charge: self.connection.defer(size.max(weight)),
                arrived: self.arrived,
                handled: None,
            };
            Responder::new(self.arrivals.channel().clone(), owed)
        };
        if !desk.hooks().is_empty() {
            start_behind_hooks(desk.clone(), handler.clone(), request, defer);
        } else if let Some(outcome) = handler.start(request, defer) {
            return self.write(desk, ticket, size, &desk.answer(outcome));
        }
        if !desk.hooks().is_empty() || handler.is_roundabout() {
            self.await_inbox();
        }
    }

    /// The watermark cannot see replies that are still in the inbox. So after a few, reading waits
    /// for a message that queues behind them.
    fn await_inbox(&mut self) {
        self.roundabout += 1;
        if self.roundabout == MAX_ROUNDABOUT {
            self.connection.hold(true);
            self.arrivals
                .channel()
                .with_connection(|connection| connection.hold(false));
        }
    }

    /// The request's handler, or the reply that it gets instead.
    #[inline]
    fn admit(
        &self,
        Station { desk, staff }: &'a Station<P>,
        request: &Request<P>,
        ticket: Option<P::Ticket>,
    ) -> Result<&'a Rc<dyn Handler<P>>, Answer<P>> {
        if self.draining
            && let Some(reply) = ticket.and_then(|ticket| self.protocol.going_away(ticket))
        {
            let refusal = Some(Refusal::Rejected);
            return Err(Answer { reply, refusal });
        }
        let Some((route, handler)) = staff else {
            return Err(desk.refuse(Refusal::Unsupported, &P::route(request).to_string()));
        };
        if self.connection.is_overloaded() {
            let why = "too many requests on this connection are unanswered";
            return Err(desk.refuse(Refusal::Overloaded, why));
        }
        if self.exhausted {
            let why = "requests from closed connections still hold the memory budget";
            return Err(desk.refuse(Refusal::Overloaded, why));
        }
        match route
            .reject
            .as_ref()
            .map(|check| guarded(|| check(request)))
        {
            None | Some(Ok(false)) => Ok(handler),
            Some(Ok(true)) => {
                Err(desk.refuse(Refusal::Rejected, "the route takes no requests now"))
            }
            Some(Err(panic)) => Err(desk.answer(Err(panic))),
        }
    }

    #[inline(always)]
    fn write(
        &mut self,
        desk: &'a Desk<P>,
        ticket: Option<P::Ticket>,
        size: usize,
        answer: &Answer<P>,
    ) {
        if !self
            .run
            .as_ref()
            .is_some_and(|(same, _)| std::ptr::eq(*same, desk))
        {
            self.record_run();
        }
        let (_, tally) = self.run.get_or_insert_with(|| (desk, Tally::default()));
        desk.write(self.connection, ticket, size, answer, tally);
    }

    fn record_run(&mut self) {
        if let Some((desk, tally)) = self.run.take() {
            let now = units::now();
            self.connection.set_time(now);
            desk.meter
                .record(tally, now.saturating_duration_since(self.arrived));
        }
    }
}

fn start_behind_hooks<P: Protocol>(
    desk: Arc<Desk<P>>,
    handler: Rc<dyn Handler<P>>,
    mut request: Request<P>,
    defer: Defer<'_, P>,
) {
    let mut responder = defer();
    handler::run_eagerly(async move {
        let mut verdict = Ok(());
        for hook in desk.hooks() {
            verdict = hook.before_handle(&mut request).await;
            if verdict.is_err() {
                break;
            }
        }
        responder.set_handled(Handled {
            route: P::route(&request).clone(),
            channel: request.channel().clone(),
            arrived: request.arrived(),
            extensions: request.extensions().clone(),
        });
        if let Err(refusal) = verdict {
            return responder.reply(refusal);
        }
        let mut responder = Some(responder);
        let defer = &mut || responder.take().expect("a handler defers at most once");
        if let (Some(outcome), Some(responder)) = (handler.start(request, defer), responder) {
            responder.conclude(outcome);
        }
    });
}

const MAX_ROUNDABOUT: usize = 32;
