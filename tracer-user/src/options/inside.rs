//! The options for looking inside a kernel.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use clap::value_parser;
use tracer_common::inside::{DeepCapture, PcMethod, SamplingOptions, StreamOptions, TraceOptions};

const DEFAULT_TRACE_BYTES: u32 = 64 << 20;
const TRACE_BYTES: RangeInclusive<u64> = 512 << 10..=1 << 30;
const DEFAULT_STREAM: StreamOptions = StreamOptions {
    interval_cycles: 4096,
    milliseconds: 100,
};

#[derive(Clone, Debug, clap::Args)]
#[group(id = "inside_args")]
#[command(
    next_help_heading = "Inside a kernel (one at a time, and not with counters; each implies --attach)"
)]
#[command(group = clap::ArgGroup::new("inside").conflicts_with_all(["counters", "counter_file", "device_counters"]))]
pub struct InsideArgs {
    /// Sample which instruction each kernel is on; stochastic also tells why it waits
    #[arg(
        long,
        value_name = "METHOD",
        group = "inside",
        value_enum,
        ignore_case = true
    )]
    #[arg(num_args = 0..=1, require_equals = true)]
    pc_sampling: Option<Option<Method>>,

    /// The time between samples: cycles for stochastic, and microseconds for host-trap
    /// [default: 4194304 and 1000]
    #[arg(long, value_name = "N", requires = "pc_sampling", value_parser = value_parser!(u64).range(1..))]
    pc_interval: Option<u64>,

    /// Trace every instruction of one dispatch, or of --count, on one compute unit an engine
    #[arg(long, group = "inside")]
    thread_trace: bool,

    /// The compute unit to trace; from gfx10, the workgroup processor [default: 0]
    #[arg(long, value_name = "N", requires = "thread_trace", value_parser = value_parser!(u32).range(..16))]
    trace_cu: Option<u32>,

    /// The shader engines to trace [default: those of the first XCC]
    #[arg(long, value_name = "MASK", requires = "thread_trace", value_parser = mask(1..=u32::MAX))]
    trace_engines: Option<u32>,

    /// The SIMDs to trace: a mask on gfx9, and one number from gfx10 [default: 0xf and 0]
    #[arg(long, value_name = "N", requires = "thread_trace", value_parser = mask(0..=15))]
    trace_simds: Option<u32>,

    /// The GPU memory for a trace [default: 64MiB]
    #[arg(long, value_name = "BYTES", requires = "thread_trace", value_parser = parse_trace_bytes)]
    trace_buffer: Option<u32>,

    /// Read these SQ counters every few microseconds, for one short burst
    #[arg(long, value_name = "NAME,...", group = "inside", value_delimiter = ',')]
    pub stream_counters: Vec<String>,

    /// The cycles between a stream's samples [default: 4096]
    #[arg(long, value_name = "CYCLES", requires = "stream_counters", value_parser = parse_stream_interval)]
    stream_interval: Option<u32>,

    /// The length of the burst [default: 100ms]
    #[arg(long, value_name = "TIME", requires = "stream_counters", value_parser = parse_stream_time)]
    stream_for: Option<u32>,

    /// The disassembler, libamd_comgr.so, or its directory
    #[arg(long, value_name = "PATH", env = "HSATOP_COMGR")]
    pub comgr: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Method {
    Stochastic,
    #[value(alias = "host_trap")]
    HostTrap,
}

impl InsideArgs {
    pub fn capture(&self) -> Option<DeepCapture> {
        let sampling = |method: Option<Method>| SamplingOptions {
            method: method.map(|method| match method {
                Method::Stochastic => PcMethod::Stochastic,
                Method::HostTrap => PcMethod::HostTrap,
            }),
            interval: self.pc_interval,
        };
        let trace = TraceOptions {
            cu: self.trace_cu.unwrap_or(0),
            engines: self.trace_engines,
            simds: self.trace_simds,
            bytes: self.trace_buffer.unwrap_or(DEFAULT_TRACE_BYTES),
        };
        let stream = StreamOptions {
            interval_cycles: self
                .stream_interval
                .unwrap_or(DEFAULT_STREAM.interval_cycles),
            milliseconds: self.stream_for.unwrap_or(DEFAULT_STREAM.milliseconds),
        };
        (self.pc_sampling.map(sampling).map(DeepCapture::PcSampling))
            .or(self.thread_trace.then_some(DeepCapture::ThreadTrace(trace)))
            .or((!self.stream_counters.is_empty()).then_some(DeepCapture::Stream(stream)))
    }
}

fn mask(valid: RangeInclusive<u32>) -> impl Fn(&str) -> Result<u32, String> + Clone {
    move |text| {
        let number = match text.to_ascii_lowercase().strip_prefix("0x") {
            Some(hex) => u32::from_str_radix(hex, 16),
            None => text.parse(),
        };
        (number.ok().filter(|it| valid.contains(it))).ok_or_else(|| {
            format!(
                "give a number from {:#x} to {:#x}",
                valid.start(),
                valid.end()
            )
        })
    }
}

fn parse_trace_bytes(text: &str) -> Result<u32, &'static str> {
    let bytes = text
        .parse::<ByteSize>()
        .ok()
        .filter(|it| TRACE_BYTES.contains(&it.0));
    // aqlprofile takes whole pages.
    Ok(bytes.ok_or("give a size from 512KiB to 1GiB")?.0 as u32 & !0xfff)
}

fn parse_stream_interval(text: &str) -> Result<u32, &'static str> {
    let cycles = text
        .parse::<u16>()
        .ok()
        .filter(|it| *it > 0 && it % 32 == 0);
    Ok(cycles
        .ok_or("give a multiple of 32, from 32 to 65504")?
        .into())
}

fn parse_stream_time(text: &str) -> Result<u32, &'static str> {
    let milliseconds = super::parse_duration(text, Duration::from_secs(1)).map(|it| it.as_millis());
    let valid = milliseconds.filter(|it| (1..=10_000).contains(it));
    Ok(valid.ok_or("give a time from 1ms to 10s; a bare number is seconds")? as u32)
}
