-- The tables of rocpd's schema version 3. `@id` stands for the row id and the guid, `@owned` for
-- those and the node and process, and `@extdata` for the free-form last column.
CREATE TABLE rocpd_metadata (id INTEGER PRIMARY KEY, tag TEXT, value TEXT);
CREATE TABLE rocpd_string (@id, string TEXT);
CREATE TABLE rocpd_info_node (@id, hash BIGINT, machine_id TEXT, system_name TEXT, hostname TEXT,
    release TEXT, version TEXT, hardware_name TEXT, domain_name TEXT);
CREATE TABLE rocpd_info_process (@id, nid INTEGER DEFAULT 1, ppid INTEGER, pid INTEGER, init BIGINT,
    fini BIGINT, start BIGINT, "end" BIGINT, command TEXT, environment JSONB DEFAULT '{}', @extdata);
CREATE TABLE rocpd_info_thread (@id, nid INTEGER DEFAULT 1, ppid INTEGER, pid INTEGER, tid INTEGER,
    name TEXT, start BIGINT, "end" BIGINT, @extdata);
CREATE TABLE rocpd_info_agent (@owned, type TEXT, absolute_index INTEGER, logical_index INTEGER,
    type_index INTEGER, uuid INTEGER, name TEXT, model_name TEXT, vendor_name TEXT, product_name TEXT,
    user_name TEXT, @extdata);
CREATE TABLE rocpd_info_queue (@owned, name TEXT, @extdata);
CREATE TABLE rocpd_info_stream (@owned, name TEXT, @extdata);
CREATE TABLE rocpd_info_pmc (@owned, agent_id INTEGER, target_arch TEXT DEFAULT 'GPU', event_code INT,
    instance_id INTEGER, name TEXT, symbol TEXT, description TEXT, long_description TEXT,
    component TEXT DEFAULT 'rocm', units TEXT, value_type TEXT DEFAULT 'ABS', block TEXT,
    expression TEXT, is_constant INTEGER DEFAULT 0, is_derived INTEGER, @extdata);
CREATE TABLE rocpd_info_code_object (@owned, agent_id INTEGER, uri TEXT, load_base BIGINT,
    load_size BIGINT, load_delta BIGINT, storage_type TEXT, @extdata);
CREATE TABLE rocpd_info_kernel_symbol (@owned, code_object_id INTEGER DEFAULT 0, kernel_name TEXT,
    display_name TEXT, kernel_object INTEGER, kernarg_segment_size INTEGER,
    kernarg_segment_alignment INTEGER, group_segment_size INTEGER, private_segment_size INTEGER,
    sgpr_count INTEGER, arch_vgpr_count INTEGER, accum_vgpr_count INTEGER, @extdata);
CREATE TABLE rocpd_track (@owned, tid INTEGER, name_id INTEGER, @extdata);
CREATE TABLE rocpd_event (@id, category_id INTEGER, stack_id INTEGER, parent_stack_id INTEGER DEFAULT 0,
    correlation_id INTEGER, call_stack JSONB DEFAULT '{}', line_info JSONB DEFAULT '{}', @extdata);
CREATE TABLE rocpd_arg (@id, event_id INTEGER, position INTEGER, type TEXT, name TEXT, value TEXT, @extdata);
CREATE TABLE rocpd_pmc_event (@id, event_id INTEGER, pmc_id INTEGER, value REAL, @extdata);
CREATE TABLE rocpd_region (@owned, tid INTEGER, start BIGINT, "end" BIGINT, name_id INTEGER,
    event_id INTEGER, @extdata);
CREATE TABLE rocpd_sample (@id, track_id INTEGER, timestamp BIGINT, event_id INTEGER, @extdata);
CREATE TABLE rocpd_kernel_dispatch (@owned, tid INTEGER, agent_id INTEGER, kernel_id INTEGER,
    dispatch_id INTEGER, queue_id INTEGER, stream_id INTEGER DEFAULT 0, start BIGINT, "end" BIGINT,
    private_segment_size INTEGER, group_segment_size INTEGER,
    workgroup_size_x INTEGER, workgroup_size_y INTEGER, workgroup_size_z INTEGER,
    grid_size_x INTEGER, grid_size_y INTEGER, grid_size_z INTEGER,
    region_name_id INTEGER DEFAULT 0, event_id INTEGER, @extdata);
CREATE TABLE rocpd_memory_copy (@owned, tid INTEGER, start BIGINT, "end" BIGINT, name_id INTEGER,
    dst_agent_id INTEGER, dst_address INTEGER, src_agent_id INTEGER, src_address INTEGER, size INTEGER,
    queue_id INTEGER, stream_id INTEGER DEFAULT 0, region_name_id INTEGER DEFAULT 0, event_id INTEGER, @extdata);
CREATE TABLE rocpd_memory_allocate (@owned, tid INTEGER, agent_id INTEGER, type TEXT, level TEXT,
    start BIGINT, "end" BIGINT, address INTEGER, size INTEGER, queue_id INTEGER,
    stream_id INTEGER DEFAULT 0, event_id INTEGER, @extdata);

-- Not rocpd's.
CREATE TABLE hsatop_untimed_dispatch (dispatch_id INTEGER PRIMARY KEY, pid INTEGER, tid INTEGER,
    agent_id INTEGER, kernel_id INTEGER, queue_id INTEGER, submitted BIGINT, reason TEXT);

-- HSA knows no streams or regions, nor does a dispatch name its code object. Scripts that join on
-- these find a blank row.
INSERT INTO rocpd_string (id, string) VALUES (0, '');
INSERT INTO rocpd_info_stream (id, name) VALUES (0, 'Default Stream');
INSERT INTO rocpd_info_code_object (id) VALUES (0);
