//! The statuses of a [`Reply`](super::Reply).

/// The method ran, and returned or threw.
pub const OK: u8 = 20;
/// The result is over the payload limit, as Dubbo 3 says it.
pub const SERIALIZATION_ERROR: u8 = 25;
/// A gateway has waited for its upstream in vain. Java takes it for a timeout.
pub const SERVER_TIMEOUT: u8 = 31;
/// The request cannot be decoded, or does not fit the method.
pub const BAD_REQUEST: u8 = 40;
/// The result cannot be encoded, or is over the payload limit.
pub const BAD_RESPONSE: u8 = 50;
/// Defined for an unknown service, though providers answer that with another status.
pub const SERVICE_NOT_FOUND: u8 = 60;
/// The method was not reached: it is unknown, the token is wrong, or `executes` is used up.
pub const SERVICE_ERROR: u8 = 70;
/// The provider could not dispatch the request.
pub const SERVER_ERROR: u8 = 80;
/// The provider is busy and did not run the request.
pub const THREADPOOL_EXHAUSTED: u8 = 100;
