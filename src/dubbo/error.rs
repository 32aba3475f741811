use super::Exception;
use crate::log::Escaped;
use crate::{CallError, java};

/// Why a call has no result.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// There is no reply.
    #[error(transparent)]
    Call(#[from] CallError),
    /// The method threw.
    #[error(transparent)]
    Thrown(#[from] Exception),
    /// The provider did not run the method, or could not send its result.
    #[error("the provider answered with status {status}: {}", Escaped(message))]
    #[non_exhaustive]
    Status {
        /// One of the constants in [`status`](super::status), usually.
        status: u8,
        /// The provider's explanation.
        message: String,
    },
    /// A value does not fit its Rust type, or Java has no way to express it.
    #[error(transparent)]
    Value(#[from] java::Error),
    /// A method's signature is malformed, or the arguments do not go with it.
    #[error("{0}")]
    Signature(String),
}
