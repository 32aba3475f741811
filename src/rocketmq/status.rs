use super::{Command, code};
use crate::log::Escaped;

impl Command {
    /// This reply if its code is [`code::SUCCESS`], and otherwise an error to pass on with `?`.
    ///
    /// ```
    /// # use ringwire::rocketmq::Command;
    /// assert!(Command::new(0).success().is_ok());
    /// let error = Command::new(17).with_remark("no\ntopic").success().unwrap_err();
    /// assert_eq!(error.to_string(), r"the peer answered with code 17: no\ntopic");
    /// ```
    pub fn success(self) -> Result<Self, Unsuccessful> {
        match self.code() {
            code::SUCCESS => Ok(self),
            code => Err(Unsuccessful {
                code,
                remark: self.remark().map(str::to_owned),
            }),
        }
    }
}

/// A reply whose code is not [`code::SUCCESS`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the peer answered with code {code}: {}", Escaped(remark.as_deref().unwrap_or("no remark")))]
#[non_exhaustive]
pub struct Unsuccessful {
    /// The reply's code.
    pub code: i32,
    /// Its remark.
    pub remark: Option<String>,
}
