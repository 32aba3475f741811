//! The reply codes that belong to the transport. All others are the application's.

/// The request was served.
pub const SUCCESS: i32 = 0;

/// The handler failed. The remark says why.
pub const SYSTEM_ERROR: i32 = 1;

/// The peer is overloaded and did not run the request.
pub const SYSTEM_BUSY: i32 = 2;

/// The peer has no handler for the request's code.
pub const REQUEST_CODE_NOT_SUPPORTED: i32 = 3;

/// A transaction failed. RocketMQ defines this code, but no transport sends it.
pub const TRANSACTION_FAILED: i32 = 4;

/// The caller's credentials were refused.
pub const NO_PERMISSION: i32 = 16;

/// The peer is shutting down and did not run the request.
pub const GO_AWAY: i32 = 1500;
