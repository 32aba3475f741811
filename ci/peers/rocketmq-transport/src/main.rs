//! An echo server on the `rocketmq-transport` crate, with a worker thread for each CPU it may use.
//!
//! Arguments: the port, and a certificate and its key for clients that start with TLS.

use std::error::Error;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use rocketmq_error::SharedError;
use rocketmq_protocol::protocol::remoting_command::RemotingCommand;
use rocketmq_runtime::{BlockingExecutor, RuntimeConfig, RuntimeOwner};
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
    let mut threads = RuntimeConfig::for_parallelism("echo", cpus).with_max_blocking_threads(8)?;
    let pool = &mut threads.blocking_lane_policies.storage_io;
    (pool.max_concurrency, pool.max_queue_depth) = (4, 1024);
    let runtime = RuntimeOwner::plan(threads)?.build()?;
    let context = runtime.root_context().component("echo");
    let pool = Arc::new(context.storage_io().clone());
    let server = TransportServer::new(Arc::new(config), context, Echo { pool })
        .with_admission_controller(Arc::new(admission));
    println!("listening");
    runtime.block_on(server.try_run_with_shutdown_report(pending::<()>()))?;
    Ok(())
}

#[derive(Clone)]
struct Echo {
    pool: Arc<BlockingExecutor>,
}

impl RequestProcessor for Echo {
    async fn process(
        &mut self,
        request: &mut RemotingRequest,
    ) -> Result<ResponseAction, SharedError> {
        let request = request.command_mut();
        let mut head = RemotingCommand::create_response_command_with_code(0)
            .set_serialize_type(request.serialize_type());
        let mut body = request.take_body().unwrap_or_default();
        match request.code() {
            FIELDS => {
                head.ensure_ext_fields_initialized();
                for (key, value) in request.ext_fields().into_iter().flatten() {
                    head.add_ext_field(key.clone(), value.clone());
                }
            }
            WAIT => tokio::time::sleep(Duration::from_millis(1)).await,
            POOL => {
                let job = self.pool.spawn_io("echo", move || body);
                body = job.await.expect("the queue has room for every call");
            }
            _ => {}
        }
        let reply = RemotingResponse::bytes(head, body);
        Ok(ResponseAction::Reply(
            reply.expect("the head is a reply and has no body"),
        ))
    }
}

const FIELDS: i32 = 9001;
const WAIT: i32 = 9003;
const POOL: i32 = 9004;
