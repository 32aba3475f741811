use std::fmt;
use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::steering::DEFAULT_TIMEOUT;
use super::url::{Reference, Url};
use super::{Arguments, Client, Dubbo, Error, Invocation, Reply, ServiceKey};
use crate::java::Value;
use crate::log::Escaped;
use crate::{Balance, Call, CallError, ClientBuilder, Start};

/// Calls the methods of one service, as a Dubbo URL describes it. A handle is cheap to clone.
///
/// Each call is a [`Call`], to be awaited, waited for, or given a callback.
///
/// ```
/// use ringwire::dubbo::{Consumer, Invocation};
///
/// # fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let service = ringwire::dubbo::Service::new("com.example.Greeter")
/// #     .method("greet", async |name: String| Ok(format!("Hello, {name}")))
/// #     .method("add", async |a: i32, b: i32| Ok(a + b));
/// # let server = ringwire::Server::builder().router(service).bind("127.0.0.1:0")?.start()?;
/// # let hosts = server.advertised_addr();
/// let greeter = Consumer::new(&format!("dubbo://{hosts}/com.example.Greeter?timeout=30000"))?;
/// let greeting: String = greeter.call("greet(String)", ("Bo",)).wait()?;
/// assert_eq!(greeting, "Hello, Bo");
///
/// let traced = Invocation::new("add(int, int)", (1, 2)).with_attachment("trace", "4bf92f");
/// assert_eq!(greeter.invoke(traced).wait()?.decode::<i32>()?, 3);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Consumer {
    client: Client,
    reference: Arc<Reference>,
}

impl Consumer {
    /// A consumer of `dubbo://host:port,host:port/path?key=value`, with Dubbo's defaults.
    ///
    /// As in Java, this connects, and fails if it cannot, unless the URL has `check=false` or
    /// `lazy=true`.
    pub fn new(url: &str) -> Result<Self, crate::Error> {
        Self::with_client(Self::client_builder(), url)
    }

    /// A client builder with Dubbo's defaults, to prepare for [`Self::with_client`]: a timeout of
    /// one second, random balancing, and a check at the start.
    pub fn client_builder() -> ClientBuilder<Dubbo> {
        Client::builder().configure(|settings| {
            settings.calls.timeout = DEFAULT_TIMEOUT;
            settings.balance = Balance::Random;
            settings.start = Start::Check;
        })
    }

    /// A consumer on a client that has been prepared, with a runtime, TLS or discovery perhaps.
    ///
    /// What the URL says replaces what the builder has. It may leave out the hosts, as in
    /// `dubbo:///com.example.Greeter`.
    pub fn with_client(client: ClientBuilder<Dubbo>, url: &str) -> Result<Self, crate::Error> {
        let (client, reference) = Url::parse(url)?.apply(client)?;
        if !reference.ignored.is_empty() {
            let (service, keys) = (&reference.service, reference.ignored.join(", "));
            let (service, keys) = (Escaped(service), Escaped(keys));
            tracing::warn!(%service, "these URL parameters have no effect here: {keys}");
        }
        Ok(Self {
            client: client.build()?,
            reference: Arc::new(reference),
        })
    }

    /// Calls a method such as `"greet(String, int)"` and converts its result, which is `()` for
    /// `void`, and a [`Value`] for any type. Types are spelled as for
    /// [`descriptor`](super::descriptor), and must be those that the interface declares.
    pub fn call<T: DeserializeOwned + Send + 'static>(
        &self,
        signature: &str,
        arguments: impl Arguments,
    ) -> Call<Dubbo, Result<T, Error>> {
        self.invoke(Invocation::new(signature, arguments)).convert(
            |reply| reply.as_ref().is_ok_and(Reply::is_slow_to_decode),
            |reply| reply?.decode(),
        )
    }

    /// Makes a call with attachments both ways. Under `return=false` it is sent one-way, and the
    /// reply is null.
    pub fn invoke(&self, invocation: Invocation) -> Call<Dubbo> {
        let (invocation, options) = self.reference.address(invocation);
        options.apply(match options.returns {
            true => self.client.call(invocation),
            false => {
                (self.client.send(invocation)).map(|sent| sent.map(|()| Reply::new(Value::Null)))
            }
        })
    }

    /// Sends a one-way call, which is complete when it has been written.
    pub fn send(&self, invocation: Invocation) -> Call<Dubbo, Result<(), CallError>> {
        let (invocation, options) = self.reference.address(invocation);
        options.apply(self.client.send(invocation))
    }

    /// A handle whose calls all go to `host:port`, as with [`Client::at`](crate::Client::at).
    #[must_use]
    pub fn at(&self, address: &str) -> Self {
        Self {
            client: self.client.at(address),
            reference: self.reference.clone(),
        }
    }

    /// The service that it calls.
    pub fn service(&self) -> &ServiceKey {
        &self.reference.service
    }

    /// The client beneath, for its endpoints, connections and metrics, and to close it.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// The URL's parameters that have no effect here. They are logged once, too.
    pub fn ignored_parameters(&self) -> &[String] {
        &self.reference.ignored
    }

    /// Applies a URL to a client that will only ever call `method`, whose timeout and retries it takes.
    pub(crate) fn prepare(
        client: ClientBuilder<Dubbo>,
        url: &str,
        method: &str,
    ) -> Result<ClientBuilder<Dubbo>, crate::Error> {
        let (client, reference) = Url::parse(url)?.apply(client)?;
        let options = reference.options_of(method);
        Ok(client.configure(|settings| {
            settings.calls.timeout = options.timeout.unwrap_or(settings.calls.timeout);
            settings.retries = options.retries.unwrap_or(settings.retries);
        }))
    }
}

impl fmt::Debug for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Consumer({}, {:?})", self.service(), self.client)
    }
}
