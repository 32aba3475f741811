//! An echo server on the `rocketmq-transport` crate, with a worker thread for each CPU it may use.
//!
//! Arguments: the port, and a certificate and its key for clients that start with TLS.

use std::error::Error;
use std::future::pending;
use std::sync::Arc;

use rocketmq_error::SharedError;
use rocketmq_protocol::protocol::remoting_command::RemotingCommand;
use rocketmq_runtime::{RuntimeConfig, RuntimeOwner};
use rocketmq_transport::api::{
    AdmissionController, AdmissionLimits, RemotingRequest, RemotingResponse, RequestProcessor,
    ResourceLimit, ResponseAction, ServerConfig, TransportServer,
};

fn main() -> Result<(), Box<dyn Error>> {
    let [_, port, certificate, key] = &Vec::from_iter(std::env::args())[..] else {
        return Err("expected PORT CERTIFICATE KEY".into());
    };
    let mut config = ServerConfig {
        bind_address: "127.0.0.1".into(),
        listen_port: port.parse()?,
        ..ServerConfig::default()
    };
    config.tls_config.server.cert_path = Some(certificate.clone());
    config.tls_config.server.key_path = Some(key.clone());

    // The stock limits refuse 10,000 connections from one address.
    let ample = ResourceLimit {
        count: 1 << 16,
        bytes: 1 << 30,
    };
    let admission = AdmissionController::try_new(AdmissionLimits {
        connections: ample,
        handshakes: ample,
        partial_frames: ample,
        inflight: ample,
        queued: ample,
        processors: ample,
        per_ip: ample,
        per_tenant: ample,
        per_session: ample,
        max_scope_keys: 1 << 16,
        ..AdmissionLimits::default()
    })?;

    let cpus = std::thread::available_parallelism()?.get();
    let runtime = RuntimeOwner::plan(RuntimeConfig::for_parallelism("echo", cpus))?.build()?;
    let context = runtime.root_context().component("echo");
    let server = TransportServer::new(Arc::new(config), context, Echo)
        .with_admission_controller(Arc::new(admission));
    println!("listening");
    runtime.block_on(server.try_run_with_shutdown_report(pending::<()>()))?;
    Ok(())
}

#[derive(Clone)]
struct Echo;

impl RequestProcessor for Echo {
    async fn process(
        &mut self,
        request: &mut RemotingRequest,
    ) -> Result<ResponseAction, SharedError> {
        let request = request.command_mut();
        let head = RemotingCommand::create_response_command_with_code(0)
            .set_serialize_type(request.serialize_type());
        let reply = RemotingResponse::bytes(head, request.take_body().unwrap_or_default());
        Ok(ResponseAction::Reply(
            reply.expect("the head is a reply and has no body"),
        ))
    }
}
