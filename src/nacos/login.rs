//! Logging in to Nacos. The crate's own login would put the password in a URL, and send that to a proxy.

use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{mem, thread};

use futures_util::future::BoxFuture;
use nacos_sdk::api::plugin::{AuthContext, AuthPlugin, LoginIdentityContext, RequestResource};
use serde::Deserialize;
use tokio::time::Instant;
use tracing::Dispatch;

use crate::{HandlerError, lock};

#[derive(Default)]
pub(super) struct Login {
    /// A user and a password.
    pub(super) account: Option<(String, String)>,
    /// With the time to renew it.
    pub(super) token: Mutex<Option<(String, Instant)>>,
    /// Why the last attempt failed, if it did.
    pub(super) fault: Mutex<Option<String>>,
    /// When it was last renewed for a refusal.
    pub(super) renewed_at: Mutex<Option<Instant>>,
}

impl Login {
    /// Has the next look renew the token, which the server may have stopped taking.
    pub(super) fn doubt(&self) {
        if let Some((_, renewal)) = &mut *lock(&self.token) {
            *renewal = Instant::now();
        }
    }

    /// The crate would go on with a token that the server has forgotten for up to 30 s.
    pub(super) async fn renew_after_refusal(&self, servers: &str) {
        {
            let (mut last, now) = (lock(&self.renewed_at), Instant::now());
            if last.is_some_and(|at| now < at + RENEW_GAP) {
                return;
            }
            *last = Some(now);
        }
        self.renew(servers.split(',').collect()).await;
    }

    async fn renew(&self, servers: Vec<&str>) {
        let is_fresh = || (lock(&self.token).as_ref()).is_some_and(|it| Instant::now() < it.1);
        for server in servers {
            if let Some(account) = self.account.as_ref().filter(|_| !is_fresh()) {
                let granted = ask(server, account).await;
                let granted = granted.map(|it| *lock(&self.token) = Some(it));
                *lock(&self.fault) = granted.err().map(|it| it.to_string());
            }
        }
    }
}

impl AuthPlugin for Login {
    /// The crate calls this for each new connection, and then every 30 s.
    fn login<'a: 'f, 'f>(
        &'a self,
        servers: Arc<Vec<String>>,
        _: Arc<AuthContext>,
    ) -> BoxFuture<'f, ()> {
        // This is the first of our code to run on the crate's own thread, and silences that for good.
        thread_local! {
            static MUTED: () = mem::forget(tracing::dispatcher::set_default(&Dispatch::none()));
        }
        if thread::current().name() == Some("nacos-client-thread-pool") {
            MUTED.with(|()| ());
        }
        Box::pin(async move {
            self.renew(servers.iter().map(String::as_str).collect())
                .await
        })
    }

    fn get_login_identity(&self, _: RequestResource) -> LoginIdentityContext {
        let add = |context: LoginIdentityContext, (token, _): &(String, _)| {
            context.add_context("accessToken", token)
        };
        lock(&self.token)
            .iter()
            .fold(LoginIdentityContext::default(), add)
    }
}

async fn ask(
    server: &str,
    (user, password): &(String, String),
) -> Result<(String, Instant), HandlerError> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Grant {
        access_token: String,
        token_ttl: u32,
    }

    let client = reqwest::Client::builder()
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none());
    let client = client.timeout(Duration::from_secs(5)).build()?;
    let request = client.post(format!("http://{server}/nacos/v1/auth/login"));
    let answer = request
        .form(&[("username", user), ("password", password)])
        .send()
        .await?;
    let (mut answer, mut text) = (answer.error_for_status()?, Vec::new());
    while let Some(chunk) = answer.chunk().await? {
        text.extend_from_slice(&chunk);
        if text.len() > MAX_ANSWER {
            return Err("its answer is too long for a token".into());
        }
    }
    let grant: Grant = serde_json::from_slice(&text).map_err(|_| "it was refused")?;
    let renewal = Instant::now() + Duration::from_secs(grant.token_ttl.into()) / 10;
    Ok((grant.access_token, renewal))
}

const RENEW_GAP: Duration = Duration::from_secs(5);
const MAX_ANSWER: usize = 64 << 10;

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;
    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn an_endless_answer_is_cut_off() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let server = listener.local_addr().unwrap().to_string();
        tokio::spawn(async move {
            let (mut client, _) = listener.accept().await.unwrap();
            client.readable().await.unwrap();
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
            while client.write_all(&[b' '; 4096]).await.is_ok() {}
        });
        let error = ask(&server, &Default::default()).await.unwrap_err();
        assert_eq!(error.to_string(), "its answer is too long for a token");
    }
}
