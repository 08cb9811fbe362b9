//! Two ranks on one host, in the hardest case: no root, no launcher's label and no list in RCCL.

use e2e::{Launch, Machine, Rocm, json};

use crate::assert_has;

#[test]
fn ones_own_ranks_are_judged_without_root_or_rccls_list_of_communicators() {
    e2e::isolated(|| {
        let machine = Machine::new(Rocm::V7, &["gfx90a"; 2]);
        // RCCL reads 00 as 0 and hsatop does not. So nothing says that rank 1 has no list, as
        // before RCCL 2.24.
        let start = |rank| {
            machine
                .rccl_rank(rank, 2)
                .env("NCCL_RAS_ENABLE", if rank == 0 { "0" } else { "00" })
                .unprivileged()
                .start()
        };
        let mut ranks = [0, 1].map(start);
        for line in ["all all_reduce sync", "0 all_reduce"] {
            ranks.iter_mut().for_each(|rank| rank.send(line));
            for rank in &mut ranks {
                while !rank.line().contains(line) {}
            }
        }
        let mut diagnose = machine
            .hsatop(["diagnose", "--json", "--stall-after", "1"])
            .unprivileged();
        let frame = diagnose.run().json();
        let said = [
            "Rank 1 has not entered all-reduce 2, which 1 rank has waited in",
            "in next_batch.",
        ];
        assert_has(&frame["verdict"]["text"], &said);
        assert_eq!(frame["verdict"]["collectives"][0]["absent"], json!([1]));
        assert_eq!(
            frame["notices"].to_string().matches("sudo").count(),
            1,
            "{}",
            frame["notices"]
        );
    });
}
