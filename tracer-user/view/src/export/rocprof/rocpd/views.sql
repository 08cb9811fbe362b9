-- rocpd's views, by their names and columns. A file holds one guid, and the row id of a process
-- or a thread is its pid or tid, so few joins are needed. `@agent(a, prefix)` stands for the
-- indices and the type of the agent `a`.

CREATE VIEW hsatop_event AS
SELECT e.*, s.string AS category FROM rocpd_event e JOIN rocpd_string s ON s.id = e.category_id;

CREATE VIEW processes AS
SELECT p.nid, machine_id, system_name, hostname, release AS system_release, version AS system_version,
    p.guid, ppid, pid, init, start, "end", fini, command
FROM rocpd_info_process p JOIN rocpd_info_node n ON n.id = p.nid;

CREATE VIEW threads AS
SELECT p.nid, machine_id, system_name, hostname, system_release, system_version, p.guid, p.ppid, pid,
    tid, t.start, t."end", name
FROM rocpd_info_thread t JOIN processes p USING (pid);

CREATE VIEW code_objects AS
SELECT id, guid, nid, pid, agent_id AS agent_abs_index, uri, load_base, load_size, load_delta,
    storage_type AS storage_type_str, NULL AS code_object_size, NULL AS storage_type,
    NULL AS memory_base, NULL AS memory_size
FROM rocpd_info_code_object WHERE id > 0;

CREATE VIEW kernel_symbols AS
SELECT id, guid, nid, pid, code_object_id, kernel_name, display_name, kernel_object,
    kernarg_segment_size, kernarg_segment_alignment, group_segment_size, private_segment_size,
    sgpr_count, arch_vgpr_count, accum_vgpr_count, NULL AS kernel_symbol_size, id AS kernel_id,
    NULL AS kernel_code_entry_byte_offset, display_name AS formatted_kernel_name,
    display_name AS demangled_kernel_name,
    json_extract(extdata, '$.truncated_kernel_name') AS truncated_kernel_name, NULL AS kernel_address
FROM rocpd_info_kernel_symbol;

CREATE VIEW kernels AS
SELECT d.id, d.guid, d.tid, e.category, r.string AS region, k.display_name AS name, d.nid, d.pid,
    @agent(a, agent), k.code_object_id, d.kernel_id, d.dispatch_id, d.stream_id, d.queue_id,
    q.name AS queue, s.name AS stream, d.start, d."end", d."end" - d.start AS duration,
    grid_size_x AS grid_x, grid_size_y AS grid_y, grid_size_z AS grid_z,
    workgroup_size_x AS workgroup_x, workgroup_size_y AS workgroup_y, workgroup_size_z AS workgroup_z,
    d.group_segment_size AS lds_size, d.private_segment_size AS scratch_size,
    k.group_segment_size AS static_lds_size, k.private_segment_size AS static_scratch_size,
    stack_id, parent_stack_id, correlation_id AS corr_id, sgpr_count, arch_vgpr_count, accum_vgpr_count
FROM rocpd_kernel_dispatch d
JOIN rocpd_info_kernel_symbol k ON k.id = d.kernel_id
JOIN rocpd_info_agent a ON a.id = d.agent_id
JOIN rocpd_info_queue q ON q.id = d.queue_id
JOIN rocpd_info_stream s ON s.id = d.stream_id
JOIN rocpd_string r ON r.id = d.region_name_id
JOIN hsatop_event e ON e.id = d.event_id;

CREATE VIEW regions AS
SELECT r.id, r.guid, category, s.string AS name, nid, pid, tid, start, "end", "end" - start AS duration,
    event_id, stack_id, parent_stack_id, correlation_id AS corr_id, e.extdata, call_stack, line_info
FROM rocpd_region r JOIN rocpd_string s ON s.id = r.name_id JOIN hsatop_event e ON e.id = r.event_id;

-- hsatop writes no samples.
CREATE VIEW sample_regions AS SELECT * FROM regions WHERE 0;
CREATE VIEW regions_and_samples AS SELECT * FROM regions;
CREATE VIEW samples AS
SELECT id, guid, category, name, nid, pid, tid, start AS timestamp, event_id, stack_id,
    parent_stack_id, corr_id, extdata, call_stack, line_info
FROM sample_regions;

CREATE VIEW region_args AS
SELECT r.id, r.guid, nid, pid, type, name, value FROM rocpd_region r JOIN rocpd_arg USING (event_id);

CREATE VIEW events_args AS
SELECT event_id, category, stack_id, parent_stack_id, correlation_id, position AS arg_position,
    type AS arg_type, name AS arg_name, value AS arg_value, call_stack, line_info, a.extdata
FROM rocpd_arg a JOIN hsatop_event e ON e.id = a.event_id;

CREATE VIEW memory_copies AS
SELECT c.id, c.guid, category, c.nid, c.pid, tid, start, "end", "end" - start AS duration,
    s.string AS name, r.string AS region_name, stream_id, queue_id, t.name AS stream_name,
    NULL AS queue_name, size, dst.name AS dst_device, @agent(dst, dst_agent), dst_address,
    src.name AS src_device, @agent(src, src_agent), src_address, stack_id, parent_stack_id,
    correlation_id AS corr_id
FROM rocpd_memory_copy c
JOIN rocpd_string s ON s.id = c.name_id
JOIN rocpd_string r ON r.id = c.region_name_id
JOIN rocpd_info_stream t ON t.id = c.stream_id
JOIN rocpd_info_agent dst ON dst.id = c.dst_agent_id
JOIN rocpd_info_agent src ON src.id = c.src_agent_id
JOIN hsatop_event e ON e.id = c.event_id;

CREATE VIEW memory_allocations AS
SELECT m.id, m.guid, category, m.nid, m.pid, tid, start, "end", "end" - start AS duration, m.type, level,
    a.name AS agent_name, @agent(a, agent), address, nullif(size, 0) AS size, queue_id,
    q.name AS queue_name, stream_id, 'Default Stream' AS stream_name, stack_id, parent_stack_id, correlation_id AS corr_id
FROM rocpd_memory_allocate m
JOIN hsatop_event e ON e.id = m.event_id
LEFT JOIN rocpd_info_agent a ON a.id = m.agent_id
LEFT JOIN rocpd_info_queue q ON q.id = m.queue_id;

CREATE VIEW scratch_memory AS
SELECT id, guid, nid, pid, type AS operation, agent_name, agent_abs_index, agent_log_index,
    agent_type_index, agent_type, queue_id, tid, NULL AS alloc_flags, start, "end", size, address,
    corr_id AS correlation_id, stack_id, parent_stack_id, corr_id, category, '{}' AS event_extdata
FROM memory_allocations WHERE level = 'SCRATCH' ORDER BY start;

CREATE VIEW pmc_info AS
SELECT id, guid, nid, pid, agent_id AS agent_abs_index, is_constant, is_derived, name, description,
    block, expression
FROM rocpd_info_pmc;

CREATE VIEW counters_collection AS
SELECT v.id, v.guid, k.dispatch_id, k.kernel_id, v.event_id, k.corr_id AS correlation_id, k.stack_id,
    k.parent_stack_id, k.pid, k.tid, agent_abs_index AS agent_id, agent_abs_index, agent_log_index,
    agent_type_index, agent_type, k.queue_id, grid_x AS grid_size_x, grid_y AS grid_size_y,
    grid_z AS grid_size_z, grid_x * grid_y * grid_z AS grid_size, k.name AS kernel_name,
    k.region AS kernel_region, workgroup_x AS workgroup_size_x, workgroup_y AS workgroup_size_y,
    workgroup_z AS workgroup_size_z, workgroup_x * workgroup_y * workgroup_z AS workgroup_size,
    lds_size AS lds_block_size, scratch_size, arch_vgpr_count AS vgpr_count, accum_vgpr_count,
    sgpr_count, c.name AS counter_name, c.symbol AS counter_symbol, component, description, block,
    expression, value_type, c.id AS counter_id, value, k.start, k."end", is_constant, is_derived,
    duration, category, k.nid, v.extdata, code_object_id
FROM rocpd_pmc_event v
JOIN rocpd_info_pmc c ON c.id = v.pmc_id
-- A dispatch has the id of its event.
JOIN kernels k ON k.id = v.event_id;

CREATE VIEW pmc_events AS
SELECT id, guid, counter_id AS pmc_id, event_id, category, kernel_name AS name, nid, pid, dispatch_id,
    start, "end", duration, counter_name, value AS counter_value
FROM counters_collection;

CREATE VIEW busy AS
WITH work AS (
    SELECT agent_id, start, "end" FROM rocpd_kernel_dispatch
    UNION ALL SELECT dst_agent_id, start, "end" FROM rocpd_memory_copy),
by_agent AS (
    SELECT agent_id, sum("end" - start) AS GpuTime,
        max(max("end")) OVER () - min(min(start)) OVER () AS WallTime
    FROM work GROUP BY agent_id)
SELECT agent_id, type, GpuTime, WallTime, 1.0 * GpuTime / WallTime AS Busy
FROM by_agent JOIN rocpd_info_agent ON id = agent_id;
