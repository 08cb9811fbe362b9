-- The tables of rocpd's schema version 3.0.0, with its constraints and defaults, which an importer
-- may compare with its own. `@id` stands for the row id and the guid, `@owned` for those and the
-- node and process, `@extdata` for the free-form last column, `!` for NOT NULL, and `@keys` for a
-- foreign key on each of those columns.
CREATE TABLE rocpd_metadata (id INTEGER! PRIMARY KEY, tag TEXT!, value TEXT!);
CREATE TABLE rocpd_string (@id, string TEXT! UNIQUE);
CREATE TABLE rocpd_info_node (@id, hash BIGINT! UNIQUE, machine_id TEXT! UNIQUE, system_name TEXT,
    hostname TEXT, release TEXT, version TEXT, hardware_name TEXT, domain_name TEXT);
CREATE TABLE rocpd_info_process (@id, nid INTEGER!, ppid INTEGER, pid INTEGER!, init BIGINT,
    fini BIGINT, start BIGINT, "end" BIGINT, command TEXT, environment JSONB DEFAULT "{}"!, @extdata,
    @keys(nid));
CREATE TABLE rocpd_info_thread (@id, nid INTEGER!, ppid INTEGER, pid INTEGER!, tid INTEGER!,
    name TEXT, start BIGINT, "end" BIGINT, @extdata, @keys(nid pid));
CREATE TABLE rocpd_info_agent (@owned, type TEXT CHECK ("type" IN ('CPU', 'GPU')),
    absolute_index INTEGER, logical_index INTEGER, type_index INTEGER, uuid INTEGER, name TEXT,
    model_name TEXT, vendor_name TEXT, product_name TEXT, user_name TEXT, @extdata, @keys(nid pid));
CREATE TABLE rocpd_info_queue (@owned, name TEXT, @extdata, @keys(nid pid));
CREATE TABLE rocpd_info_stream (@owned, name TEXT, @extdata, @keys(nid pid));
CREATE TABLE rocpd_info_pmc (@owned, agent_id INTEGER,
    target_arch TEXT CHECK ("target_arch" IN ('CPU', 'GPU')), event_code INT, instance_id INTEGER,
    name TEXT!, symbol TEXT!, description TEXT, long_description TEXT DEFAULT "", component TEXT,
    units TEXT DEFAULT "", value_type TEXT CHECK ("value_type" IN ('ABS', 'ACCUM', 'RELATIVE')),
    block TEXT, expression TEXT, is_constant INTEGER, is_derived INTEGER, @extdata,
    @keys(nid pid agent_id));
CREATE TABLE rocpd_info_code_object (@owned, agent_id INTEGER, uri TEXT, load_base BIGINT,
    load_size BIGINT, load_delta BIGINT, storage_type TEXT CHECK ("storage_type" IN ('FILE', 'MEMORY')),
    @extdata, @keys(nid pid agent_id));
CREATE TABLE rocpd_info_kernel_symbol (@owned, code_object_id INTEGER!, kernel_name TEXT,
    display_name TEXT, kernel_object INTEGER, kernarg_segment_size INTEGER,
    kernarg_segment_alignment INTEGER, group_segment_size INTEGER, private_segment_size INTEGER,
    sgpr_count INTEGER, arch_vgpr_count INTEGER, accum_vgpr_count INTEGER, @extdata,
    @keys(nid pid code_object_id));
CREATE TABLE rocpd_track (@id, nid INTEGER!, pid INTEGER, tid INTEGER, name_id INTEGER, @extdata,
    @keys(nid pid tid name_id));
CREATE TABLE rocpd_event (@id, category_id INTEGER, stack_id INTEGER, parent_stack_id INTEGER,
    correlation_id INTEGER, call_stack JSONB DEFAULT "{}"!, line_info JSONB DEFAULT "{}"!, @extdata,
    @keys(category_id));
CREATE TABLE rocpd_arg (@id, event_id INTEGER!, position INTEGER!, type TEXT!, name TEXT!, value TEXT,
    @extdata, @keys(event_id));
CREATE TABLE rocpd_pmc_event (@id, event_id INTEGER, pmc_id INTEGER!, value REAL DEFAULT 0.0,
    extdata JSONB DEFAULT "{}", @keys(pmc_id event_id));
CREATE TABLE rocpd_region (@owned, tid INTEGER!, start BIGINT!, "end" BIGINT!, name_id INTEGER!,
    event_id INTEGER, @extdata, @keys(nid pid tid name_id event_id));
CREATE TABLE rocpd_sample (@id, track_id INTEGER!, timestamp BIGINT!, event_id INTEGER, @extdata,
    @keys(track_id event_id));
CREATE TABLE rocpd_kernel_dispatch (@owned, tid INTEGER, agent_id INTEGER!, kernel_id INTEGER!,
    dispatch_id INTEGER!, queue_id INTEGER!, stream_id INTEGER!, start BIGINT!, "end" BIGINT!,
    private_segment_size INTEGER, group_segment_size INTEGER,
    workgroup_size_x INTEGER!, workgroup_size_y INTEGER!, workgroup_size_z INTEGER!,
    grid_size_x INTEGER!, grid_size_y INTEGER!, grid_size_z INTEGER!,
    region_name_id INTEGER, event_id INTEGER, @extdata,
    @keys(nid pid tid agent_id kernel_id queue_id stream_id region_name_id event_id));
CREATE TABLE rocpd_memory_copy (@owned, tid INTEGER, start BIGINT!, "end" BIGINT!, name_id INTEGER!,
    dst_agent_id INTEGER, dst_address INTEGER, src_agent_id INTEGER, src_address INTEGER, size INTEGER!,
    queue_id INTEGER, stream_id INTEGER, region_name_id INTEGER, event_id INTEGER, @extdata,
    @keys(nid pid tid name_id dst_agent_id src_agent_id stream_id queue_id region_name_id event_id));
CREATE TABLE rocpd_memory_allocate (@owned, tid INTEGER, agent_id INTEGER,
    type TEXT CHECK ("type" IN ('ALLOC', 'FREE', 'REALLOC', 'RECLAIM')),
    level TEXT CHECK ("level" IN ('REAL', 'VIRTUAL', 'SCRATCH')),
    start BIGINT!, "end" BIGINT!, address INTEGER, size INTEGER!, queue_id INTEGER, stream_id INTEGER,
    event_id INTEGER, @extdata, @keys(nid pid tid agent_id stream_id queue_id event_id));

-- Not rocpd's.
CREATE TABLE hsatop_untimed_dispatch (dispatch_id INTEGER PRIMARY KEY, pid INTEGER, tid INTEGER,
    agent_id INTEGER, kernel_id INTEGER, queue_id INTEGER, submitted BIGINT, reason TEXT);
