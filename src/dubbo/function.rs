//! Calling a Rust function with Java's arguments.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::codec::bad_request;
use super::signature::for_each_arity;
use super::{Exception, Reply, Request, status};
use crate::log::limited;
use crate::{HandlerError, java};

/// An async function of the shape that [`Method`](super::Method) describes. This trait is sealed.
#[diagnostic::on_unimplemented(
    note = "write each parameter's type, which must be `DeserializeOwned + Send`, after an optional `Request`",
    note = "return `Result<T, HandlerError>`, where `T` is `Serialize` or a `Reply`"
)]
pub trait AsyncMethod<Parameters>: InvokeAsync<Parameters> {}

/// A synchronous function of the shape that [`Method`](super::Method) describes. This trait is sealed.
#[diagnostic::on_unimplemented(
    note = "write each parameter's type, which must be `DeserializeOwned`, after an optional `Request`",
    note = "return `Result<T, HandlerError>`, where `T` is `Serialize` or a `Reply`"
)]
pub trait BlockingMethod<Parameters>: InvokeBlocking<Parameters> {}

/// What an [`AsyncMethod`] does. Users cannot name it, which seals that trait.
pub trait InvokeAsync<Parameters>: Send + Sync + 'static {
    /// Its parameters, as a tuple.
    type Arguments: Send + 'static;

    /// Converts the arguments and tells how many bytes that has copied, or says why they do not fit.
    fn convert(request: &Request) -> Result<(Self::Arguments, usize), String>;

    /// Calls the function and converts its result.
    fn invoke(
        &self,
        request: Request,
        arguments: Self::Arguments,
    ) -> impl Future<Output = Result<Reply, HandlerError>>;
}

/// The same for a [`BlockingMethod`].
pub trait InvokeBlocking<Parameters>: Send + Sync + 'static {
    /// Converts the arguments, calls the function and converts its result.
    fn invoke(&self, request: Request) -> Result<Reply, HandlerError>;
}

#[diagnostic::do_not_recommend]
impl<Parameters, F: InvokeAsync<Parameters>> AsyncMethod<Parameters> for F {}

#[diagnostic::do_not_recommend]
impl<Parameters, F: InvokeBlocking<Parameters>> BlockingMethod<Parameters> for F {}

/// What a method can return: any serde type, or a [`Reply`].
pub trait IntoReply {
    /// Makes the reply.
    fn into_reply(self) -> Reply;
}

impl IntoReply for Reply {
    fn into_reply(self) -> Reply {
        self
    }
}

impl<T: Serialize> IntoReply for T {
    fn into_reply(self) -> Reply {
        Reply::of(&self).unwrap_or_else(|error| {
            let message = format!("Java cannot express the result: {error}");
            limited!(warn, "a request failed: {message}");
            Reply::failure(status::BAD_RESPONSE, message)
        })
    }
}

/// The arguments of a request as a tuple of these types and the bytes copied for that, or why they do not fit.
macro_rules! convert {
    ($request:expr, $open_ended:literal, $($type:ident),*) => {
        (|mut arguments: Cursor<'_>| {
            arguments.expect(<[&str]>::len(&[$(stringify!($type)),*]), $open_ended)?;
            Ok::<_, String>((($(arguments.take::<$type>()?,)*), arguments.copied))
        })(Cursor { request: $request, taken: 0, copied: 0 })
    };
}

/// Implements the two `Invoke` traits for one list of parameters, with or without the request.
macro_rules! implement {
    (
        $marker:ty, $request:ident, [$($passed:ident: $Request:ty)?], $open_ended:literal,
        $($type:ident $name:ident),*
    ) => {
        impl<Function, Returned, $($type),*> InvokeAsync<($marker, $($type),*)> for Function
        where
            Function: AsyncFn($($Request,)? $($type),*) -> Result<Returned, HandlerError>,
            Function: Send + Sync + 'static,
            Returned: IntoReply,
            $($type: DeserializeOwned + Send + 'static,)*
        {
            type Arguments = ($($type,)*);

            #[inline]
            fn convert(request: &Request) -> Result<(Self::Arguments, usize), String> {
                convert!(request, $open_ended, $($type),*)
            }

            async fn invoke(
                &self,
                $request: Request,
                ($($name,)*): Self::Arguments,
            ) -> Result<Reply, HandlerError> {
                conclude($request.is_oneway(), self($($passed,)? $($name),*).await)
            }
        }

        impl<Function, Returned, $($type),*> InvokeBlocking<($marker, $($type),*)> for Function
        where
            Function: Fn($($Request,)? $($type),*) -> Result<Returned, HandlerError>,
            Function: Send + Sync + 'static,
            Returned: IntoReply,
            $($type: DeserializeOwned,)*
        {
            fn invoke(&self, $request: Request) -> Result<Reply, HandlerError> {
                match convert!(&$request, $open_ended, $($type),*) {
                    Ok((($($name,)*), _)) => conclude($request.is_oneway(), self($($passed,)? $($name),*)),
                    Err(cause) => Ok(bad_request(&cause)),
                }
            }
        }
    };
}

macro_rules! methods {
    ($($parameters:tt)*) => {
        implement!((), request, [], false, $($parameters)*);
        implement!(Request, request, [request: Request], true, $($parameters)*);
    };
}
for_each_arity!(methods);

/// Hands out a request's arguments in turn.
struct Cursor<'a> {
    request: &'a Request,
    taken: usize,
    copied: usize,
}

impl Cursor<'_> {
    #[inline]
    fn expect(&mut self, parameters: usize, open_ended: bool) -> Result<(), String> {
        let (method, given) = (self.request.key(), self.request.arguments().len());
        match given == parameters || (open_ended && given > parameters) {
            true => Ok(()),
            false => Err(format!(
                "{method} takes {parameters} argument(s), not {given}"
            )),
        }
    }

    #[inline]
    fn take<T: DeserializeOwned>(&mut self) -> Result<T, String> {
        self.taken += 1;
        let located = |error| format!("argument {} of {}: {error}", self.taken, self.request.key());
        let argument = &self.request.arguments()[self.taken - 1];
        java::from_value_counting(argument, self.request.limits(), &mut self.copied)
            .map_err(located)
    }
}

/// An exception is a result, if anybody hears of it. Other errors go to the engine, which logs and counts them.
#[inline]
fn conclude(
    is_oneway: bool,
    outcome: Result<impl IntoReply, HandlerError>,
) -> Result<Reply, HandlerError> {
    let reply = match outcome {
        Ok(returned) => returned.into_reply(),
        Err(error) if is_oneway => return Err(error),
        Err(error) => Reply::thrown(*error.into_inner().downcast::<Exception>()?),
    };
    // Passed on, another provider's status would tell our caller that this method has not run.
    reply
        .received_failure()
        .map_or(Ok(reply), |it| Err(it.into()))
}
