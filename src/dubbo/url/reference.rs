//! What a consumer's URL says about each call.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::Call;
use crate::dubbo::{Dubbo, Invocation, ServiceKey};
use crate::java::Text;

pub(in crate::dubbo) struct Reference {
    pub(in crate::dubbo) service: ServiceKey,
    pub(in crate::dubbo) ignored: Vec<String>,
    pub(super) attachments: Vec<(Text, Text)>,
    pub(super) generic: bool,
    pub(super) has_timeout: bool,
    pub(super) options: Options,
    pub(super) methods: BTreeMap<String, Options>,
}

impl Reference {
    pub(in crate::dubbo) fn options_of(&self, method: &str) -> Options {
        *self.methods.get(method).unwrap_or(&self.options)
    }

    /// Attachments that were set on the invocation are kept, and its `timeout` is the call's.
    pub(in crate::dubbo) fn address(&self, invocation: Invocation) -> (Invocation, Options) {
        let mut options = self.options_of(invocation.method());
        let mut invocation = invocation.to(self.service.clone());
        let is_readdressed = invocation.is_readdressed();
        if self.generic {
            invocation = invocation.generic();
        }
        invocation.start_countdown();
        let asked = invocation.timeout();
        let attachments = invocation.attachments_mut();
        options.tells_timeout = asked.is_none() && (options.timeout.is_some() || self.has_timeout);
        options.timeout = asked.or(options.timeout);
        for (key, value) in &self.attachments {
            // One that came with a call was meant for the service which received that.
            if attachments.added(key).is_none() && attachments.get(key) != Some(value) {
                attachments.insert(key.clone(), value.clone());
            }
        }
        let has_others_token =
            attachments.added("token").is_none() && attachments.get("token").is_some();
        if is_readdressed
            && has_others_token
            && self.attachments.iter().all(|(key, _)| *key != "token")
        {
            attachments.insert("token", "");
        }
        (invocation, options)
    }
}

/// The parameters that `method.key` can override.
#[derive(Clone, Copy)]
pub(in crate::dubbo) struct Options {
    pub(in crate::dubbo) timeout: Option<Duration>,
    pub(super) tells_timeout: bool,
    pub(in crate::dubbo) retries: Option<u32>,
    pub(in crate::dubbo) returns: bool,
    pub(super) idempotent: bool,
}

impl Options {
    pub(super) const KEYS: [&str; 4] = ["timeout", "retries", "return", "idempotent"];

    pub(in crate::dubbo) fn apply<T: Send + 'static>(
        self,
        mut call: Call<Dubbo, T>,
    ) -> Call<Dubbo, T> {
        if let Some(timeout) = self.timeout {
            call = call.timeout(timeout);
        }
        if self.tells_timeout {
            call = call.telling_timeout();
        }
        if let Some(retries) = self.retries {
            call = call.retries(retries);
        }
        match self.idempotent {
            true => call.idempotent(),
            false => call,
        }
    }
}

impl Default for Options {
    fn default() -> Self {
        Self {
            timeout: None,
            tells_timeout: false,
            retries: None,
            returns: true,
            idempotent: false,
        }
    }
}
