//! HSA's part of the catalogue, each table in the slot order of the newest runtime.

use super::{ApiTable, Argument, Class, Function, FunctionId, ValueKind};

macro_rules! functions {
    ($($table:ident { $($class:ident $name:ident($($argument:ident: $kind:ident),*) -> $returns:ident;)* })*) => {
        [$($(Function {
            id: FunctionId(0),
            name: stringify!($name),
            table: ApiTable::$table,
            newest_slot: 0,
            class: Class::$class,
            arguments: &[$(Argument { name: stringify!($argument), kind: ValueKind::$kind }),*],
            returns: ValueKind::$returns,
        },)*)*]
    };
}

/// Gives each function its position in the list as its id, and in its table as its slot.
const fn numbered<const N: usize>(mut list: [Function; N]) -> [Function; N] {
    let mut index = 1;
    while index < N {
        list[index].id = FunctionId(index as u16);
        if list[index].table as u8 == list[index - 1].table as u8 {
            list[index].newest_slot = list[index - 1].newest_slot + 1;
        }
        index += 1;
    }
    list
}

#[rustfmt::skip]
pub(super) const HSA: &[Function] = &numbered(functions! {
    Core {
        Lifecycle hsa_init() -> Status;
        Lifecycle hsa_shut_down() -> Status;
        Hot       hsa_system_get_info(attribute: U32, value: Pointer) -> Status;
        Other     hsa_system_extension_supported(extension: U16, version_major: U16, version_minor: U16, result: Pointer) -> Status;
        Other     hsa_system_get_extension_table(extension: U16, version_major: U16, version_minor: U16, table: Pointer) -> Status;
        Other     hsa_iterate_agents(callback: Callback, data: Pointer) -> Status;
        Other     hsa_agent_get_info(agent: Agent, attribute: U32, value: Pointer) -> Status;
        Lifecycle hsa_queue_create(agent: Agent, size: U32, type: U32, callback: Callback, data: Pointer, private_segment_size: U32, group_segment_size: U32, queue: Pointer) -> Status;
        Lifecycle hsa_soft_queue_create(region: Handle, size: U32, type: U32, features: U32, doorbell_signal: Signal, queue: Pointer) -> Status;
        Lifecycle hsa_queue_destroy(queue: Queue) -> Status;
        Other     hsa_queue_inactivate(queue: Queue) -> Status;
        Hot       hsa_queue_load_read_index_scacquire(queue: Queue) -> U64;
        Hot       hsa_queue_load_read_index_relaxed(queue: Queue) -> U64;
        Hot       hsa_queue_load_write_index_scacquire(queue: Queue) -> U64;
        Hot       hsa_queue_load_write_index_relaxed(queue: Queue) -> U64;
        Hot       hsa_queue_store_write_index_relaxed(queue: Queue, value: U64) -> Void;
        Hot       hsa_queue_store_write_index_screlease(queue: Queue, value: U64) -> Void;
        Hot       hsa_queue_cas_write_index_scacq_screl(queue: Queue, expected: U64, value: U64) -> U64;
        Hot       hsa_queue_cas_write_index_scacquire(queue: Queue, expected: U64, value: U64) -> U64;
        Hot       hsa_queue_cas_write_index_relaxed(queue: Queue, expected: U64, value: U64) -> U64;
        Hot       hsa_queue_cas_write_index_screlease(queue: Queue, expected: U64, value: U64) -> U64;
        Hot       hsa_queue_add_write_index_scacq_screl(queue: Queue, value: U64) -> U64;
        Hot       hsa_queue_add_write_index_scacquire(queue: Queue, value: U64) -> U64;
        Hot       hsa_queue_add_write_index_relaxed(queue: Queue, value: U64) -> U64;
        Hot       hsa_queue_add_write_index_screlease(queue: Queue, value: U64) -> U64;
        Hot       hsa_queue_store_read_index_relaxed(queue: Queue, value: U64) -> Void;
        Hot       hsa_queue_store_read_index_screlease(queue: Queue, value: U64) -> Void;
        Other     hsa_agent_iterate_regions(agent: Agent, callback: Callback, data: Pointer) -> Status;
        Other     hsa_region_get_info(region: Handle, attribute: U32, value: Pointer) -> Status;
        Other     hsa_agent_get_exception_policies(agent: Agent, profile: U32, mask: Pointer) -> Status;
        Other     hsa_agent_extension_supported(extension: U16, agent: Agent, version_major: U16, version_minor: U16, result: Pointer) -> Status;
        Other     hsa_memory_register(ptr: Pointer, size: Size) -> Status;
        Other     hsa_memory_deregister(ptr: Pointer, size: Size) -> Status;
        Memory    hsa_memory_allocate(region: Handle, size: Size, ptr: Pointer) -> Status;
        Memory    hsa_memory_free(ptr: Pointer) -> Status;
        Other     hsa_memory_copy(dst: Pointer, src: Pointer, size: Size) -> Status;
        Other     hsa_memory_assign_agent(ptr: Pointer, agent: Agent, access: U32) -> Status;
        Other     hsa_signal_create(initial_value: I64, num_consumers: U32, consumers: Pointer, signal: Pointer) -> Status;
        Other     hsa_signal_destroy(signal: Signal) -> Status;
        Hot       hsa_signal_load_relaxed(signal: Signal) -> I64;
        Hot       hsa_signal_load_scacquire(signal: Signal) -> I64;
        Hot       hsa_signal_store_relaxed(signal: Signal, value: I64) -> Void;
        Hot       hsa_signal_store_screlease(signal: Signal, value: I64) -> Void;
        Wait      hsa_signal_wait_relaxed(signal: Signal, condition: U32, compare_value: I64, timeout_hint: U64, wait_state_hint: U32) -> I64;
        Wait      hsa_signal_wait_scacquire(signal: Signal, condition: U32, compare_value: I64, timeout_hint: U64, wait_state_hint: U32) -> I64;
        Hot       hsa_signal_and_relaxed(signal: Signal, value: I64) -> Void;
        Hot       hsa_signal_and_scacquire(signal: Signal, value: I64) -> Void;
        Hot       hsa_signal_and_screlease(signal: Signal, value: I64) -> Void;
        Hot       hsa_signal_and_scacq_screl(signal: Signal, value: I64) -> Void;
        Hot       hsa_signal_or_relaxed(signal: Signal, value: I64) -> Void;
        Hot       hsa_signal_or_scacquire(signal: Signal, value: I64) -> Void;
        Hot       hsa_signal_or_screlease(signal: Signal, value: I64) -> Void;
        Hot       hsa_signal_or_scacq_screl(signal: Signal, value: I64) -> Void;
        Hot       hsa_signal_xor_relaxed(signal: Signal, value: I64) -> Void;
        Hot       hsa_signal_xor_scacquire(signal: Signal, value: I64) -> Void;
        Hot       hsa_signal_xor_screlease(signal: Signal, value: I64) -> Void;
        Hot       hsa_signal_xor_scacq_screl(signal: Signal, value: I64) -> Void;
        Hot       hsa_signal_exchange_relaxed(signal: Signal, value: I64) -> I64;
        Hot       hsa_signal_exchange_scacquire(signal: Signal, value: I64) -> I64;
        Hot       hsa_signal_exchange_screlease(signal: Signal, value: I64) -> I64;
        Hot       hsa_signal_exchange_scacq_screl(signal: Signal, value: I64) -> I64;
        Hot       hsa_signal_add_relaxed(signal: Signal, value: I64) -> Void;
        Hot       hsa_signal_add_scacquire(signal: Signal, value: I64) -> Void;
        Hot       hsa_signal_add_screlease(signal: Signal, value: I64) -> Void;
        Hot       hsa_signal_add_scacq_screl(signal: Signal, value: I64) -> Void;
        Hot       hsa_signal_subtract_relaxed(signal: Signal, value: I64) -> Void;
        Hot       hsa_signal_subtract_scacquire(signal: Signal, value: I64) -> Void;
        Hot       hsa_signal_subtract_screlease(signal: Signal, value: I64) -> Void;
        Hot       hsa_signal_subtract_scacq_screl(signal: Signal, value: I64) -> Void;
        Hot       hsa_signal_cas_relaxed(signal: Signal, expected: I64, value: I64) -> I64;
        Hot       hsa_signal_cas_scacquire(signal: Signal, expected: I64, value: I64) -> I64;
        Hot       hsa_signal_cas_screlease(signal: Signal, expected: I64, value: I64) -> I64;
        Hot       hsa_signal_cas_scacq_screl(signal: Signal, expected: I64, value: I64) -> I64;
        Other     hsa_isa_from_name(name: Text, isa: Pointer) -> Status;
        Other     hsa_isa_get_info(isa: Handle, attribute: U32, index: U32, value: Pointer) -> Status;
        Other     hsa_isa_compatible(code_object_isa: Handle, agent_isa: Handle, result: Pointer) -> Status;
        Other     hsa_code_object_serialize(code_object: Handle, alloc_callback: Callback, callback_data: Handle, options: Text, serialized_code_object: Pointer, serialized_code_object_size: Pointer) -> Status;
        Other     hsa_code_object_deserialize(serialized_code_object: Pointer, serialized_code_object_size: Size, options: Text, code_object: Pointer) -> Status;
        Other     hsa_code_object_destroy(code_object: Handle) -> Status;
        Other     hsa_code_object_get_info(code_object: Handle, attribute: U32, value: Pointer) -> Status;
        Other     hsa_code_object_get_symbol(code_object: Handle, symbol_name: Text, symbol: Pointer) -> Status;
        Other     hsa_code_symbol_get_info(code_symbol: Handle, attribute: U32, value: Pointer) -> Status;
        Other     hsa_code_object_iterate_symbols(code_object: Handle, callback: Callback, data: Pointer) -> Status;
        Other     hsa_executable_create(profile: U32, executable_state: U32, options: Text, executable: Pointer) -> Status;
        Lifecycle hsa_executable_destroy(executable: Handle) -> Status;
        Other     hsa_executable_load_code_object(executable: Handle, agent: Agent, code_object: Handle, options: Text) -> Status;
        Lifecycle hsa_executable_freeze(executable: Handle, options: Text) -> Status;
        Other     hsa_executable_get_info(executable: Handle, attribute: U32, value: Pointer) -> Status;
        Other     hsa_executable_global_variable_define(executable: Handle, variable_name: Text, address: Pointer) -> Status;
        Other     hsa_executable_agent_global_variable_define(executable: Handle, agent: Agent, variable_name: Text, address: Pointer) -> Status;
        Other     hsa_executable_readonly_variable_define(executable: Handle, agent: Agent, variable_name: Text, address: Pointer) -> Status;
        Other     hsa_executable_validate(executable: Handle, result: Pointer) -> Status;
        Other     hsa_executable_get_symbol(executable: Handle, module_name: Text, symbol_name: Text, agent: Agent, call_convention: I32, symbol: Pointer) -> Status;
        Other     hsa_executable_symbol_get_info(executable_symbol: Handle, attribute: U32, value: Pointer) -> Status;
        Other     hsa_executable_iterate_symbols(executable: Handle, callback: Callback, data: Pointer) -> Status;
        Other     hsa_status_string(status: Status, status_string: Pointer) -> Status;
        Other     hsa_extension_get_name(extension: U16, name: Pointer) -> Status;
        Other     hsa_system_major_extension_supported(extension: U16, version_major: U16, version_minor: Pointer, result: Pointer) -> Status;
        Other     hsa_system_get_major_extension_table(extension: U16, version_major: U16, table_length: Size, table: Pointer) -> Status;
        Other     hsa_agent_major_extension_supported(extension: U16, agent: Agent, version_major: U16, version_minor: Pointer, result: Pointer) -> Status;
        Other     hsa_cache_get_info(cache: Handle, attribute: U32, value: Pointer) -> Status;
        Other     hsa_agent_iterate_caches(agent: Agent, callback: Callback, data: Pointer) -> Status;
        Hot       hsa_signal_silent_store_relaxed(signal: Signal, value: I64) -> Void;
        Hot       hsa_signal_silent_store_screlease(signal: Signal, value: I64) -> Void;
        Other     hsa_signal_group_create(num_signals: U32, signals: Pointer, num_consumers: U32, consumers: Pointer, signal_group: Pointer) -> Status;
        Other     hsa_signal_group_destroy(signal_group: Handle) -> Status;
        Wait      hsa_signal_group_wait_any_scacquire(signal_group: Handle, conditions: Pointer, compare_values: Pointer, wait_state_hint: U32, signal: Pointer, value: Pointer) -> Status;
        Wait      hsa_signal_group_wait_any_relaxed(signal_group: Handle, conditions: Pointer, compare_values: Pointer, wait_state_hint: U32, signal: Pointer, value: Pointer) -> Status;
        Other     hsa_agent_iterate_isas(agent: Agent, callback: Callback, data: Pointer) -> Status;
        Other     hsa_isa_get_info_alt(isa: Handle, attribute: U32, value: Pointer) -> Status;
        Other     hsa_isa_get_exception_policies(isa: Handle, profile: U32, mask: Pointer) -> Status;
        Other     hsa_isa_get_round_method(isa: Handle, fp_type: U32, flush_mode: U32, round_method: Pointer) -> Status;
        Other     hsa_wavefront_get_info(wavefront: Handle, attribute: U32, value: Pointer) -> Status;
        Other     hsa_isa_iterate_wavefronts(isa: Handle, callback: Callback, data: Pointer) -> Status;
        Other     hsa_code_object_get_symbol_from_name(code_object: Handle, module_name: Text, symbol_name: Text, symbol: Pointer) -> Status;
        Other     hsa_code_object_reader_create_from_file(file: I32, code_object_reader: Pointer) -> Status;
        Other     hsa_code_object_reader_create_from_memory(code_object: Pointer, size: Size, code_object_reader: Pointer) -> Status;
        Other     hsa_code_object_reader_destroy(code_object_reader: Handle) -> Status;
        Other     hsa_executable_create_alt(profile: U32, default_float_rounding_mode: U32, options: Text, executable: Pointer) -> Status;
        Other     hsa_executable_load_program_code_object(executable: Handle, code_object_reader: Handle, options: Text, loaded_code_object: Pointer) -> Status;
        Other     hsa_executable_load_agent_code_object(executable: Handle, agent: Agent, code_object_reader: Handle, options: Text, loaded_code_object: Pointer) -> Status;
        Other     hsa_executable_validate_alt(executable: Handle, options: Text, result: Pointer) -> Status;
        Other     hsa_executable_get_symbol_by_name(executable: Handle, symbol_name: Text, agent: Pointer, symbol: Pointer) -> Status;
        Other     hsa_executable_iterate_agent_symbols(executable: Handle, agent: Agent, callback: Callback, data: Pointer) -> Status;
        Other     hsa_executable_iterate_program_symbols(executable: Handle, callback: Callback, data: Pointer) -> Status;
    }
    Amd {
        Other     hsa_amd_coherency_get_type(agent: Agent, type: Pointer) -> Status;
        Other     hsa_amd_coherency_set_type(agent: Agent, type: U32) -> Status;
        Other     hsa_amd_profiling_set_profiler_enabled(queue: Queue, enable: I32) -> Status;
        Other     hsa_amd_profiling_async_copy_enable(enable: Bool) -> Status;
        Hot       hsa_amd_profiling_get_dispatch_time(agent: Agent, signal: Signal, time: Pointer) -> Status;
        Hot       hsa_amd_profiling_get_async_copy_time(signal: Signal, time: Pointer) -> Status;
        Hot       hsa_amd_profiling_convert_tick_to_system_domain(agent: Agent, agent_tick: U64, system_tick: Pointer) -> Status;
        Hot       hsa_amd_signal_async_handler(signal: Signal, cond: U32, value: I64, handler: Callback, arg: Pointer) -> Status;
        Other     hsa_amd_async_function(callback: Callback, arg: Pointer) -> Status;
        Wait      hsa_amd_signal_wait_any(signal_count: U32, signals: Pointer, conds: Pointer, values: Pointer, timeout_hint: U64, wait_hint: U32, satisfying_value: Pointer) -> U32;
        Other     hsa_amd_queue_cu_set_mask(queue: Queue, num_cu_mask_count: U32, cu_mask: Pointer) -> Status;
        Other     hsa_amd_memory_pool_get_info(memory_pool: Handle, attribute: U32, value: Pointer) -> Status;
        Other     hsa_amd_agent_iterate_memory_pools(agent: Agent, callback: Callback, data: Pointer) -> Status;
        Memory    hsa_amd_memory_pool_allocate(memory_pool: Handle, size: Size, flags: U32, ptr: Pointer) -> Status;
        Memory    hsa_amd_memory_pool_free(ptr: Pointer) -> Status;
        Hot       hsa_amd_memory_async_copy(dst: Pointer, dst_agent: Agent, src: Pointer, src_agent: Agent, size: Size, num_dep_signals: U32, dep_signals: Pointer, completion_signal: Signal) -> Status;
        Hot       hsa_amd_memory_async_copy_on_engine(dst: Pointer, dst_agent: Agent, src: Pointer, src_agent: Agent, size: Size, num_dep_signals: U32, dep_signals: Pointer, completion_signal: Signal, engine_id: U32, force_copy_on_sdma: Bool) -> Status;
        Hot       hsa_amd_memory_copy_engine_status(dst_agent: Agent, src_agent: Agent, engine_ids_mask: Pointer) -> Status;
        Other     hsa_amd_agent_memory_pool_get_info(agent: Agent, memory_pool: Handle, attribute: U32, value: Pointer) -> Status;
        Other     hsa_amd_agents_allow_access(num_agents: U32, agents: Pointer, flags: Pointer, ptr: Pointer) -> Status;
        Other     hsa_amd_memory_pool_can_migrate(src_memory_pool: Handle, dst_memory_pool: Handle, result: Pointer) -> Status;
        Other     hsa_amd_memory_migrate(ptr: Pointer, memory_pool: Handle, flags: U32) -> Status;
        Memory    hsa_amd_memory_lock(host_ptr: Pointer, size: Size, agents: Pointer, num_agent: I32, agent_ptr: Pointer) -> Status;
        Memory    hsa_amd_memory_unlock(host_ptr: Pointer) -> Status;
        Other     hsa_amd_memory_fill(ptr: Pointer, value: U32, count: Size) -> Status;
        Other     hsa_amd_interop_map_buffer(num_agents: U32, agents: Pointer, interop_handle: I32, flags: U32, size: Pointer, ptr: Pointer, metadata_size: Pointer, metadata: Pointer) -> Status;
        Other     hsa_amd_interop_unmap_buffer(ptr: Pointer) -> Status;
        Other     hsa_amd_image_create(agent: Agent, image_descriptor: Pointer, image_layout: Pointer, image_data: Pointer, access_permission: U32, image: Pointer) -> Status;
        Hot       hsa_amd_pointer_info(ptr: Pointer, info: Pointer, alloc: Callback, num_agents_accessible: Pointer, accessible: Pointer) -> Status;
        Other     hsa_amd_pointer_info_set_userdata(ptr: Pointer, userdata: Pointer) -> Status;
        Other     hsa_amd_ipc_memory_create(ptr: Pointer, len: Size, handle: Pointer) -> Status;
        Memory    hsa_amd_ipc_memory_attach(handle: Pointer, len: Size, num_agents: U32, mapping_agents: Pointer, mapped_ptr: Pointer) -> Status;
        Memory    hsa_amd_ipc_memory_detach(mapped_ptr: Pointer) -> Status;
        Other     hsa_amd_signal_create(initial_value: I64, num_consumers: U32, consumers: Pointer, attributes: U64, signal: Pointer) -> Status;
        Other     hsa_amd_ipc_signal_create(signal: Signal, handle: Pointer) -> Status;
        Other     hsa_amd_ipc_signal_attach(handle: Pointer, signal: Pointer) -> Status;
        Other     hsa_amd_register_system_event_handler(callback: Callback, data: Pointer) -> Status;
        Lifecycle hsa_amd_queue_intercept_create(agent_handle: Agent, size: U32, type: U32, callback: Callback, data: Pointer, private_segment_size: U32, group_segment_size: U32, queue: Pointer) -> Status;
        Other     hsa_amd_queue_intercept_register(queue: Queue, callback: Callback, user_data: Pointer) -> Status;
        Other     hsa_amd_queue_set_priority(queue: Queue, priority: U32) -> Status;
        Hot       hsa_amd_memory_async_copy_rect(dst: Pointer, dst_offset: Pointer, src: Pointer, src_offset: Pointer, range: Pointer, copy_agent: Agent, dir: U32, num_dep_signals: U32, dep_signals: Pointer, completion_signal: Signal) -> Status;
        Other     hsa_amd_runtime_queue_create_register(callback: Callback, user_data: Pointer) -> Status;
        Memory    hsa_amd_memory_lock_to_pool(host_ptr: Pointer, size: Size, agents: Pointer, num_agent: I32, pool: Handle, flags: U32, agent_ptr: Pointer) -> Status;
        Other     hsa_amd_register_deallocation_callback(ptr: Pointer, callback: Callback, user_data: Pointer) -> Status;
        Other     hsa_amd_deregister_deallocation_callback(ptr: Pointer, callback: Callback) -> Status;
        Hot       hsa_amd_signal_value_pointer(signal: Signal, value_ptr: Pointer) -> Status;
        Other     hsa_amd_svm_attributes_set(ptr: Pointer, size: Size, attribute_list: Pointer, attribute_count: Size) -> Status;
        Other     hsa_amd_svm_attributes_get(ptr: Pointer, size: Size, attribute_list: Pointer, attribute_count: Size) -> Status;
        Other     hsa_amd_svm_prefetch_async(ptr: Pointer, size: Size, agent: Agent, num_dep_signals: U32, dep_signals: Pointer, completion_signal: Signal) -> Status;
        Other     hsa_amd_spm_acquire(preferred_agent: Agent) -> Status;
        Other     hsa_amd_spm_release(preferred_agent: Agent) -> Status;
        Other     hsa_amd_spm_set_dest_buffer(preferred_agent: Agent, size_in_bytes: Size, timeout: Pointer, size_copied: Pointer, dest: Pointer, is_data_loss: Pointer) -> Status;
        Other     hsa_amd_queue_cu_get_mask(queue: Queue, num_cu_mask_count: U32, cu_mask: Pointer) -> Status;
        Other     hsa_amd_portable_export_dmabuf(ptr: Pointer, size: Size, dmabuf: Pointer, offset: Pointer) -> Status;
        Other     hsa_amd_portable_close_dmabuf(dmabuf: I32) -> Status;
        Memory    hsa_amd_vmem_address_reserve(va: Pointer, size: Size, address: U64, flags: U64) -> Status;
        Memory    hsa_amd_vmem_address_free(va: Pointer, size: Size) -> Status;
        Memory    hsa_amd_vmem_handle_create(pool: Handle, size: Size, type: U32, flags: U64, memory_handle: Pointer) -> Status;
        Memory    hsa_amd_vmem_handle_release(memory_handle: Handle) -> Status;
        Memory    hsa_amd_vmem_map(va: Pointer, size: Size, in_offset: Size, memory_handle: Handle, flags: U64) -> Status;
        Memory    hsa_amd_vmem_unmap(va: Pointer, size: Size) -> Status;
        Other     hsa_amd_vmem_set_access(va: Pointer, size: Size, desc: Pointer, desc_cnt: Size) -> Status;
        Other     hsa_amd_vmem_get_access(va: Pointer, perms: Pointer, agent_handle: Agent) -> Status;
        Other     hsa_amd_vmem_export_shareable_handle(dmabuf_fd: Pointer, handle: Handle, flags: U64) -> Status;
        Memory    hsa_amd_vmem_import_shareable_handle(dmabuf_fd: I32, handle: Pointer) -> Status;
        Memory    hsa_amd_vmem_retain_alloc_handle(memory_handle: Pointer, addr: Pointer) -> Status;
        Other     hsa_amd_vmem_get_alloc_properties_from_handle(memory_handle: Handle, pool: Pointer, type: Pointer) -> Status;
        Other     hsa_amd_agent_set_async_scratch_limit(agent: Agent, threshold: Size) -> Status;
        Other     hsa_amd_queue_get_info(queue: Queue, attribute: U32, value: Pointer) -> Status;
        Memory    hsa_amd_vmem_address_reserve_align(va: Pointer, size: Size, address: U64, alignment: U64, flags: U64) -> Status;
        Other     hsa_amd_enable_logging(flags: Pointer, file: Pointer) -> Status;
        Wait      hsa_amd_signal_wait_all(signal_count: U32, signals: Pointer, conds: Pointer, values: Pointer, timeout_hint: U64, wait_hint: U32, satisfying_values: Pointer) -> U32;
        Hot       hsa_amd_memory_get_preferred_copy_engine(dst_agent: Agent, src_agent: Agent, recommended_ids_mask: Pointer) -> Status;
        Other     hsa_amd_portable_export_dmabuf_v2(ptr: Pointer, size: Size, dmabuf: Pointer, offset: Pointer, flags: U64) -> Status;
        Other     hsa_amd_ais_file_write(handle: Handle, device_ptr: Pointer, size: Size, file_offset: I64, size_copied: Pointer, status: Pointer) -> Status;
        Other     hsa_amd_ais_file_read(handle: Handle, device_ptr: Pointer, size: Size, file_offset: I64, size_copied: Pointer, status: Pointer) -> Status;
        Lifecycle hsa_amd_counted_queue_acquire(agent: Agent, type: U32, priority: U32, callback: Callback, data: Pointer, flags: U64, queue: Pointer) -> Status;
        Lifecycle hsa_amd_counted_queue_release(queue: Queue) -> Status;
        Hot       hsa_amd_memory_async_batch_copy(arguments: Opaque) -> Status;
        Other     hsa_amd_agent_preload(arguments: Opaque) -> Status;
        Other     hsa_amd_svm_discard_batch_async(ptrs: Pointer, sizes: Pointer, count: U32, num_dep_signals: U32, dep_signals: Pointer, completion_signal: Signal) -> Status;
        Other     hsa_amd_signal_get_event_id(signal: Signal, event_id: Pointer) -> Status;
        Other     hsa_amd_external_semaphore_handle_open(arguments: Opaque) -> Status;
        Other     hsa_amd_external_semaphore_handle_close(arguments: Opaque) -> Status;
        Other     hsa_amd_vmem_export_fabric_handle(arguments: Opaque) -> Status;
        Other     hsa_amd_vmem_import_fabric_handle(arguments: Opaque) -> Status;
        Lifecycle hsa_amd_queue_create(agent: Agent, descs: Pointer, num_descs: U32) -> Status;
        Other     hsa_amd_queue_signal_external_semaphore(arguments: Opaque) -> Status;
        Other     hsa_amd_queue_wait_external_semaphore(arguments: Opaque) -> Status;
        Other     hsa_amd_image_create_v2(arguments: Opaque) -> Status;
        Other     hsa_amd_interop_map_buffer_with_size(arguments: Opaque) -> Status;
        Other     hsa_amd_svm_discard_and_prefetch_batch_async(arguments: Opaque) -> Status;
    }
    Image {
        Other     hsa_ext_image_get_capability(agent: Agent, geometry: U32, image_format: Pointer, capability_mask: Pointer) -> Status;
        Other     hsa_ext_image_data_get_info(agent: Agent, image_descriptor: Pointer, access_permission: U32, image_data_info: Pointer) -> Status;
        Other     hsa_ext_image_create(agent: Agent, image_descriptor: Pointer, image_data: Pointer, access_permission: U32, image: Pointer) -> Status;
        Other     hsa_ext_image_import(agent: Agent, src_memory: Pointer, src_row_pitch: Size, src_slice_pitch: Size, dst_image: Handle, image_region: Pointer) -> Status;
        Other     hsa_ext_image_export(agent: Agent, src_image: Handle, dst_memory: Pointer, dst_row_pitch: Size, dst_slice_pitch: Size, image_region: Pointer) -> Status;
        Other     hsa_ext_image_copy(agent: Agent, src_image: Handle, src_offset: Pointer, dst_image: Handle, dst_offset: Pointer, range: Pointer) -> Status;
        Other     hsa_ext_image_clear(agent: Agent, image: Handle, data: Pointer, image_region: Pointer) -> Status;
        Other     hsa_ext_image_destroy(agent: Agent, image: Handle) -> Status;
        Other     hsa_ext_sampler_create(agent: Agent, sampler_descriptor: Pointer, sampler: Pointer) -> Status;
        Other     hsa_ext_sampler_destroy(agent: Agent, sampler: Handle) -> Status;
        Other     hsa_ext_image_get_capability_with_layout(agent: Agent, geometry: U32, image_format: Pointer, image_data_layout: U32, capability_mask: Pointer) -> Status;
        Other     hsa_ext_image_data_get_info_with_layout(agent: Agent, image_descriptor: Pointer, access_permission: U32, image_data_layout: U32, image_data_row_pitch: Size, image_data_slice_pitch: Size, image_data_info: Pointer) -> Status;
        Other     hsa_ext_image_create_with_layout(agent: Agent, image_descriptor: Pointer, image_data: Pointer, access_permission: U32, image_data_layout: U32, image_data_row_pitch: Size, image_data_slice_pitch: Size, image: Pointer) -> Status;
        Other     hsa_ext_sampler_create_v2(agent: Agent, sampler_descriptor: Pointer, sampler: Pointer) -> Status;
    }
    Finalizer {
        Other     hsa_ext_program_create(machine_model: U32, profile: U32, default_float_rounding_mode: U32, options: Text, program: Pointer) -> Status;
        Other     hsa_ext_program_destroy(program: Handle) -> Status;
        Other     hsa_ext_program_add_module(program: Handle, module: Pointer) -> Status;
        Other     hsa_ext_program_iterate_modules(program: Handle, callback: Callback, data: Pointer) -> Status;
        Other     hsa_ext_program_get_info(program: Handle, attribute: U32, value: Pointer) -> Status;
        Other     hsa_ext_program_finalize(program: Handle, isa: Handle, call_convention: I32, control_directives: Opaque, options: Text, code_object_type: U32, code_object: Pointer) -> Status;
    }
    PcSampling {
        Other     hsa_ven_amd_pcs_iterate_configuration(agent: Agent, configuration_callback: Callback, callback_data: Pointer) -> Status;
        Other     hsa_ven_amd_pcs_create(agent: Agent, method: U32, units: U32, interval: Size, latency: Size, buffer_size: Size, data_ready_callback: Callback, client_callback_data: Pointer, pc_sampling: Pointer) -> Status;
        Other     hsa_ven_amd_pcs_create_from_id(pcs_id: U32, agent: Agent, method: U32, units: U32, interval: Size, latency: Size, buffer_size: Size, data_ready_callback: Callback, client_callback_data: Pointer, pc_sampling: Pointer) -> Status;
        Other     hsa_ven_amd_pcs_destroy(pc_sampling: Handle) -> Status;
        Other     hsa_ven_amd_pcs_start(pc_sampling: Handle) -> Status;
        Other     hsa_ven_amd_pcs_stop(pc_sampling: Handle) -> Status;
        Other     hsa_ven_amd_pcs_flush(pc_sampling: Handle) -> Status;
    }
    Unlisted {
        Other     hsa_amd_agent_set_attribute(arguments: Opaque) -> Status;
        Other     hsa_amd_signal_create_v2(arguments: Opaque) -> Status;
        Other     hsa_amd_signal_batch_create(count: U32, initial_values: Pointer, num_consumers: U32, consumers: Pointer, attributes: U64, pool: Handle, batch: Pointer, signals: Pointer) -> Status;
        Other     hsa_amd_signal_batch_destroy(batch: Handle) -> Status;
        Other     hsa_amd_image_get_info_max_dim(agent: Agent, attribute: U32, value: Pointer) -> Status;
    }
});
