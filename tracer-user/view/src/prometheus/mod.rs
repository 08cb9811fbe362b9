//! Snapshots as Prometheus metrics, over HTTP.

#[cfg(test)]
mod counter_tests;
mod metrics;
mod series;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;
use hyper::server::conn::http1;
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use prometheus_client::encoding::prometheus_text;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinHandle;

use hsatop_model::snapshot::Snapshot;

/// Tracing needs file descriptors too. A newcomer ends the oldest connection, so clients that
/// hold theirs open cannot keep a scraper out.
const MAX_CONNECTIONS: usize = 32;
const CONNECTION_LIFETIME: Duration = Duration::from_secs(30);
const MAX_HEADER_BYTES: usize = 16 << 10;

/// Answers `GET /metrics` with the newest snapshot, until dropped.
pub async fn serve(
    mut listener: TcpListener,
    snapshots: watch::Receiver<Arc<Snapshot>>,
) -> anyhow::Result<()> {
    let scrape = move || {
        let body =
            render(&snapshots.borrow().clone()).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR);
        async {
            body.map(|body| {
                (
                    [(header::CONTENT_TYPE, prometheus_text::CONTENT_TYPE)],
                    body,
                )
            })
        }
    };
    let routes = Router::new()
        .route("/metrics", get(scrape))
        .fallback((StatusCode::NOT_FOUND, "hsatop serves /metrics\n"));
    let mut connections = VecDeque::<JoinHandle<_>>::new();
    loop {
        // Unlike tokio's, this `accept` waits out errors.
        let (stream, _) = axum::serve::Listener::accept(&mut listener).await;
        connections.retain(|connection| !connection.is_finished());
        if connections.len() >= MAX_CONNECTIONS
            && let Some(oldest) = connections.pop_front()
        {
            oldest.abort();
        }
        let connection = http1::Builder::new()
            .keep_alive(false)
            .half_close(true)
            .max_buf_size(MAX_HEADER_BYTES)
            .serve_connection(
                TokioIo::new(stream),
                TowerToHyperService::new(routes.clone()),
            );
        connections.push_back(tokio::spawn(tokio::time::timeout(
            CONNECTION_LIFETIME,
            connection,
        )));
        // An aborted connection closes only once the runtime gets to it.
        tokio::task::yield_now().await;
    }
}

fn render(snapshot: &Snapshot) -> Result<String, std::fmt::Error> {
    let mut registry = Registry::with_prefix("hsatop");
    registry.register_collector(Box::new(metrics::of(snapshot)));
    let mut body = String::new();
    prometheus_text::encode(&mut body, &registry)?;
    Ok(body)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use hsatop_model::snapshot::{KernelStats, Process};

    #[test]
    fn series_are_bounded_and_distinct_whatever_the_targets_do() {
        let kernel = |number: u32| KernelStats {
            name: format!("{}\"\n{number}", "k".repeat(300)),
            symbol: number.to_string(),
            count: 1,
            ..KernelStats::default()
        };
        let process = |pid| Process {
            pid,
            kernels: (0..30).map(kernel).collect(),
            ..Process::default()
        };
        // The first pid is used twice.
        let processes = [1].into_iter().chain(1..=300).map(process).collect();
        let body = render(&Snapshot {
            processes,
            ..Snapshot::default()
        })
        .unwrap();

        let samples: Vec<_> = body.lines().filter(|line| !line.starts_with('#')).collect();
        let series: BTreeSet<_> = samples
            .iter()
            .map(|line| line.rsplit_once(' ').unwrap().0)
            .collect();
        assert_eq!(series.len(), samples.len());
        assert!(series.iter().all(|series| series.len() < 250));
        let kernels = series
            .iter()
            .filter(|name| name.starts_with("hsatop_kernel_dispatches_total"));
        assert_eq!(kernels.count(), 256 * 20);
        assert!(
            body.contains("hsatop_omitted{what=\"processes\"} 44"),
            "{}",
            &body[..900]
        );
        assert!(
            !body.contains("hsatop_process_dispatches_total"),
            "unknown is absent, not 0"
        );
    }
}
