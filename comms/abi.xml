<abi-corpus version='2.1' soname='libmeshcomms.so.0'>
  <elf-function-symbols>
    <elf-symbol name='mc_agree' version='MC_0.2' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_all_gather' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_all_gather_v' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_all_reduce' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_all_to_all' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_all_to_all_v' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_barrier' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_batch' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_broadcast' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_checkpoint_close' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_checkpoint_describe' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_checkpoint_entry_at' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_checkpoint_export' version='MC_0.2' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_checkpoint_load' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_checkpoint_merge' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_checkpoint_open' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_checkpoint_preview' version='MC_0.2' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_checkpoint_save' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_checkpoint_steps' version='MC_0.2' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_checkpoint_text_at' version='MC_0.2' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_checkpoint_value_at' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_checkpoint_verify' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_comm_abort' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_comm_add_hooks' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_comm_attach_device' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_comm_attribute' version='MC_0.2' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_comm_check_nan' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_comm_counters' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_comm_create' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_comm_create_local' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_comm_destroy' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_comm_device' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_comm_dump' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_comm_fail' version='MC_0.2' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_comm_from_env' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_comm_name' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_comm_remove_hooks' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_comm_set_global_ranks' version='MC_0.2' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_comm_settings' version='MC_0.2' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_comm_shrink' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_comm_split' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_comm_status' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_comm_waits' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_device_backend' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_gather' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_gather_v' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_get' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_host_of' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_instruction_set' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_last_culprits' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_last_error' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_mem_alloc' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_mem_free' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_mem_pool_alloc' version='MC_0.2' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_mem_pool_free' version='MC_0.2' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_mem_pool_trim' version='MC_0.2' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_mem_private_on_fork' version='MC_0.2' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_op_name' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_parent_rank' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_persistent_free' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_plan_create' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_plan_free' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_plan_moves' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_plan_preview' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_publish' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_publish_with' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_publisher_address' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_publisher_close' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_publisher_create' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_publisher_create_with' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_pull' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_pull_with' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_put' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_rank' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_rank_from_env' version='MC_0.2' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_recv' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_reduce' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_reduce_scatter' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_reduce_scatter_v' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_request_free' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_request_test' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_request_wait' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_request_wait_for' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_reshard' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_saver_abort' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_saver_close' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_saver_create' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_saver_decline' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_saver_reserve' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_saver_start' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_saver_wait' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_scatter' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_scatter_v' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_send' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_set_log_sink' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_sharding_create' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_sharding_free' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_sharding_of_mesh' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_sharding_shards' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_signal' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_size' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_start' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_status_name' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_store_close' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_store_from_env' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_subscriber_abort' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_subscriber_close' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_subscriber_create' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_subscriber_plan' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_subscriber_published' version='MC_0.2' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_type_name' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_type_size' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_version' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_view_dense' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_wait_signal' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_window_bytes' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_window_create' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_window_free' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='mc_window_map' version='MC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
  </elf-function-symbols>
  <abi-instr address-size='64' path='comms/src/api/calls/allocation.c' language='LANG_C11'>
    <enum-decl name='mc_status' id='f0b0445b'>
      <underlying-type type-id='9cac1fee'/>
      <enumerator name='MC_OK' value='0'/>
      <enumerator name='MC_PENDING' value='1'/>
      <enumerator name='MC_INVALID_ARGUMENT' value='2'/>
      <enumerator name='MC_NOT_SUPPORTED' value='3'/>
      <enumerator name='MC_OUT_OF_MEMORY' value='4'/>
      <enumerator name='MC_SYSTEM_ERROR' value='5'/>
      <enumerator name='MC_TIMEOUT' value='6'/>
      <enumerator name='MC_ABORTED' value='7'/>
      <enumerator name='MC_PEER_FAILED' value='8'/>
      <enumerator name='MC_MISMATCH' value='9'/>
      <enumerator name='MC_TRUNCATED' value='10'/>
      <enumerator name='MC_NOT_FOUND' value='13'/>
      <enumerator name='MC_DAMAGED' value='14'/>
    </enum-decl>
    <typedef-decl name='mc_status' type-id='f0b0445b' id='36d3bd07'/>
    <typedef-decl name='size_t' type-id='f0981eeb' id='b59d7dce'/>
    <type-decl name='unnamed-enum-underlying-type-32' is-anonymous='yes' size-in-bits='32' alignment-in-bits='32' id='9cac1fee'/>
    <type-decl name='unsigned long int' size-in-bits='64' id='f0981eeb'/>
    <pointer-type-def type-id='48b5725f' size-in-bits='64' id='eaa32e2f'/>
    <pointer-type-def type-id='eaa32e2f' size-in-bits='64' id='63e171df'/>
    <type-decl name='void' id='48b5725f'/>
    <function-decl name='mc_mem_alloc' mangled-name='mc_mem_alloc' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_mem_alloc@@MC_0.1'>
      <parameter type-id='b59d7dce' name='bytes'/>
      <parameter type-id='63e171df' name='buffer'/>
      <return type-id='36d3bd07'/>
    </function-decl>
    <function-decl name='mc_mem_private_on_fork' mangled-name='mc_mem_private_on_fork' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_mem_private_on_fork@@MC_0.2'>
      <parameter type-id='eaa32e2f' name='buffer'/>
      <return type-id='36d3bd07'/>
    </function-decl>
    <function-decl name='mc_mem_free' mangled-name='mc_mem_free' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_mem_free@@MC_0.1'>
      <parameter type-id='eaa32e2f' name='buffer'/>
      <return type-id='36d3bd07'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='comms/src/api/calls/attach.c' language='LANG_C11'>
    <type-decl name='char' size-in-bits='8' id='a84c031d'/>
    <type-decl name='double' size-in-bits='64' id='a0eb0f08'/>
    <type-decl name='int' size-in-bits='32' id='95e97e5e'/>
    <class-decl name='mc_device_options' size-in-bits='192' is-struct='yes' visibility='default' id='1f8c1809'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='size' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='timeout' type-id='a0eb0f08' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='reproducible' type-id='8f92235e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='160'>
        <var-decl name='reserved' type-id='8f92235e' visibility='default'/>
      </data-member>
    </class-decl>
    <typedef-decl name='__uint32_t' type-id='f0981eec' id='62f1140c'/>
    <typedef-decl name='mc_comm' type-id='01b1b8f2' id='2df42a31'/>
    <typedef-decl name='mc_device_options' type-id='1f8c1809' id='ab263ab2'/>
    <typedef-decl name='uint32_t' type-id='62f1140c' id='8f92235e'/>
    <type-decl name='unsigned int' size-in-bits='32' id='f0981eec'/>
    <qualified-type-def type-id='a84c031d' const='yes' id='9b45d938'/>
    <pointer-type-def type-id='9b45d938' size-in-bits='64' id='80f4b756'/>
    <pointer-type-def type-id='80f4b756' size-in-bits='64' id='7d3cd834'/>
    <qualified-type-def type-id='2df42a31' const='yes' id='feba2701'/>
    <pointer-type-def type-id='feba2701' size-in-bits='64' id='2a0ba8b1'/>
    <qualified-type-def type-id='ab263ab2' const='yes' id='64e7e6a2'/>
    <pointer-type-def type-id='64e7e6a2' size-in-bits='64' id='610fe818'/>
    <pointer-type-def type-id='2df42a31' size-in-bits='64' id='9b9cc120'/>
    <function-decl name='mc_device_backend' mangled-name='mc_device_backend' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_device_backend@@MC_0.1'>
      <parameter type-id='7d3cd834' name='description'/>
      <return type-id='36d3bd07'/>
    </function-decl>
    <function-decl name='mc_comm_device' mangled-name='mc_comm_device' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_comm_device@@MC_0.1'>
      <parameter type-id='2a0ba8b1' name='comm'/>
      <return type-id='95e97e5e'/>
    </function-decl>
    <function-decl name='mc_comm_attach_device' mangled-name='mc_comm_attach_device' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_comm_attach_device@@MC_0.1'>
      <parameter type-id='9b9cc120' name='comm'/>
      <parameter type-id='95e97e5e' name='device'/>
      <parameter type-id='610fe818' name='options'/>
      <return type-id='36d3bd07'/>
    </function-decl>
    <class-decl name='mc_comm' is-struct='yes' visibility='default' is-declaration-only='yes' id='01b1b8f2'/>
  </abi-instr>
  <abi-instr address-size='64' path='comms/src/api/calls/collectives.c' language='LANG_C11'>
    <enum-decl name='mc_memory_kind' id='fb4e857d'>
      <underlying-type type-id='9cac1fee'/>
      <enumerator name='MC_MEMORY_HOST' value='0'/>
      <enumerator name='MC_MEMORY_DEVICE' value='1'/>
    </enum-decl>
    <enum-decl name='mc_op' id='b29f9136'>
      <underlying-type type-id='9cac1fee'/>
      <enumerator name='MC_SUM' value='0'/>
      <enumerator name='MC_PROD' value='1'/>
      <enumerator name='MC_MIN' value='2'/>
      <enumerator name='MC_MAX' value='3'/>
      <enumerator name='MC_AVG' value='4'/>
      <enumerator name='MC_AND' value='5'/>
      <enumerator name='MC_OR' value='6'/>
      <enumerator name='MC_XOR' value='7'/>
      <enumerator name='MC_PREMUL_SUM' value='8'/>
    </enum-decl>
    <enum-decl name='mc_type' id='2fcd5811'>
      <underlying-type type-id='9cac1fee'/>
      <enumerator name='MC_BOOL' value='0'/>
      <enumerator name='MC_INT8' value='1'/>
      <enumerator name='MC_UINT8' value='2'/>
      <enumerator name='MC_INT16' value='3'/>
      <enumerator name='MC_UINT16' value='4'/>
      <enumerator name='MC_INT32' value='5'/>
      <enumerator name='MC_UINT32' value='6'/>
      <enumerator name='MC_INT64' value='7'/>
      <enumerator name='MC_UINT64' value='8'/>
      <enumerator name='MC_FLOAT16' value='9'/>
      <enumerator name='MC_BFLOAT16' value='10'/>
      <enumerator name='MC_FLOAT32' value='11'/>
      <enumerator name='MC_FLOAT64' value='12'/>
      <enumerator name='MC_FLOAT8_E4M3' value='13'/>
      <enumerator name='MC_FLOAT8_E5M2' value='14'/>
    </enum-decl>
    <class-decl name='mc_call' size-in-bits='576' is-struct='yes' visibility='default' id='de6fc796'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='size' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='request' type-id='e7e28797' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='timeout' type-id='a0eb0f08' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='factor' type-id='a6370261' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='callback' type-id='4a95aeae' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='context' type-id='eaa32e2f' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='stream' type-id='eaa32e2f' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='448'>
        <var-decl name='memory' type-id='0a4d0911' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='480'>
        <var-decl name='reserved' type-id='8f92235e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='512'>
        <var-decl name='persistent' type-id='265b975f' visibility='default'/>
      </data-member>
    </class-decl>
    <typedef-decl name='mc_call' type-id='de6fc796' id='dc9b1a21'/>
    <typedef-decl name='mc_callback' type-id='98a14c74' id='4a95aeae'/>
    <typedef-decl name='mc_memory_kind' type-id='fb4e857d' id='0a4d0911'/>
    <typedef-decl name='mc_op' type-id='b29f9136' id='a9550492'/>
    <typedef-decl name='mc_persistent' type-id='c98c5e97' id='c7ebadd8'/>
    <typedef-decl name='mc_request' type-id='e8b55a3f' id='dc3ab53a'/>
    <typedef-decl name='mc_type' type-id='2fcd5811' id='19dec195'/>
    <qualified-type-def type-id='a0eb0f08' const='yes' id='c80c3491'/>
    <pointer-type-def type-id='c80c3491' size-in-bits='64' id='a6370261'/>
    <qualified-type-def type-id='dc9b1a21' const='yes' id='6d60b231'/>
    <pointer-type-def type-id='6d60b231' size-in-bits='64' id='4a386081'/>
    <pointer-type-def type-id='c7ebadd8' size-in-bits='64' id='768de2af'/>
    <pointer-type-def type-id='768de2af' size-in-bits='64' id='265b975f'/>
    <pointer-type-def type-id='dc3ab53a' size-in-bits='64' id='75303447'/>
    <pointer-type-def type-id='75303447' size-in-bits='64' id='e7e28797'/>
    <pointer-type-def type-id='0bb807ea' size-in-bits='64' id='98a14c74'/>
    <class-decl name='mc_persistent' is-struct='yes' visibility='default' is-declaration-only='yes' id='c98c5e97'/>
    <function-decl name='mc_barrier' mangled-name='mc_barrier' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_barrier@@MC_0.1'>
      <parameter type-id='9b9cc120' name='comm'/>
      <parameter type-id='4a386081' name='call'/>
      <return type-id='36d3bd07'/>
    </function-decl>
    <function-decl name='mc_all_reduce' mangled-name='mc_all_reduce' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_all_reduce@@MC_0.1'>
      <parameter type-id='9b9cc120' name='comm'/>
      <parameter type-id='eaa32e2f' name='in'/>
      <parameter type-id='eaa32e2f' name='out'/>
      <parameter type-id='b59d7dce' name='count'/>
      <parameter type-id='19dec195' name='type'/>
      <parameter type-id='a9550492' name='op'/>
      <parameter type-id='4a386081' name='call'/>
      <return type-id='36d3bd07'/>
    </function-decl>
    <function-decl name='mc_reduce' mangled-name='mc_reduce' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_reduce@@MC_0.1'>
      <parameter type-id='9b9cc120' name='comm'/>
      <parameter type-id='eaa32e2f' name='in'/>
      <parameter type-id='eaa32e2f' name='out'/>
      <parameter type-id='b59d7dce' name='count'/>
      <parameter type-id='19dec195' name='type'/>
      <parameter type-id='a9550492' name='op'/>
      <parameter type-id='95e97e5e' name='root'/>
      <parameter type-id='4a386081' name='call'/>
      <return type-id='36d3bd07'/>
    </function-decl>
    <function-decl name='mc_broadcast' mangled-name='mc_broadcast' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_broadcast@@MC_0.1'>
      <parameter type-id='9b9cc120' name='comm'/>
      <parameter type-id='eaa32e2f' name='in'/>
      <parameter type-id='eaa32e2f' name='out'/>
      <parameter type-id='b59d7dce' name='count'/>
      <parameter type-id='19dec195' name='type'/>
      <parameter type-id='95e97e5e' name='root'/>
      <parameter type-id='4a386081' name='call'/>
      <return type-id='36d3bd07'/>
    </function-decl>
    <function-decl name='mc_all_gather' mangled-name='mc_all_gather' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_all_gather@@MC_0.1'>
      <parameter type-id='9b9cc120' name='comm'/>
      <parameter type-id='eaa32e2f' name='in'/>
      <parameter type-id='eaa32e2f' name='out'/>
      <parameter type-id='b59d7dce' name='count'/>
      <parameter type-id='19dec195' name='type'/>
      <parameter type-id='4a386081' name='call'/>
      <return type-id='36d3bd07'/>
    </function-decl>
    <function-decl name='mc_reduce_scatter' mangled-name='mc_reduce_scatter' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_reduce_scatter@@MC_0.1'>
      <parameter type-id='9b9cc120' name='comm'/>
      <parameter type-id='eaa32e2f' name='in'/>
      <parameter type-id='eaa32e2f' name='out'/>
      <parameter type-id='b59d7dce' name='count'/>
      <parameter type-id='19dec195' name='type'/>
      <parameter type-id='a9550492' name='op'/>
      <parameter type-id='4a386081' name='call'/>
      <return type-id='36d3bd07'/>
    </function-decl>
    <function-decl name='mc_all_to_all' mangled-name='mc_all_to_all' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_all_to_all@@MC_0.1'>
      <parameter type-id='9b9cc120' name='comm'/>
      <parameter type-id='eaa32e2f' name='in'/>
      <parameter type-id='eaa32e2f' name='out'/>
      <parameter type-id='b59d7dce' name='count'/>
      <parameter type-id='19dec195' name='type'/>
      <parameter type-id='4a386081' name='call'/>
      <return type-id='36d3bd07'/>
    </function-decl>
    <function-decl name='mc_gather' mangled-name='mc_gather' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_gather@@MC_0.1'>
      <parameter type-id='9b9cc120' name='comm'/>
      <parameter type-id='eaa32e2f' name='in'/>
      <parameter type-id='eaa32e2f' name='out'/>
      <parameter type-id='b59d7dce' name='count'/>
      <parameter type-id='19dec195' name='type'/>
      <parameter type-id='95e97e5e' name='root'/>
      <parameter type-id='4a386081' name='call'/>
      <return type-id='36d3bd07'/>
    </function-decl>
    <function-decl name='mc_scatter' mangled-name='mc_scatter' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_scatter@@MC_0.1'>
      <parameter type-id='9b9cc120' name='comm'/>
      <parameter type-id='eaa32e2f' name='in'/>
      <parameter type-id='eaa32e2f' name='out'/>
      <parameter type-id='b59d7dce' name='count'/>
      <parameter type-id='19dec195' name='type'/>
      <parameter type-id='95e97e5e' name='root'/>
      <parameter type-id='4a386081' name='call'/>
      <return type-id='36d3bd07'/>
    </function-decl>
    <class-decl name='mc_request' is-struct='yes' visibility='default' is-declaration-only='yes' id='e8b55a3f'/>
    <function-type size-in-bits='64' id='0bb807ea'>
      <parameter type-id='eaa32e2f'/>
      <parameter type-id='36d3bd07'/>
      <return type-id='48b5725f'/>
    </function-type>
  </abi-instr>
  <abi-instr address-size='64' path='comms/src/api/calls/library.c' language='LANG_C11'>
    <enum-decl name='mc_log_level' id='998d342c'>
      <underlying-type type-id='9cac1fee'/>
      <enumerator name='MC_LOG_ERROR' value='1'/>
      <enumerator name='MC_LOG_WARN' value='2'/>
      <enumerator name='MC_LOG_INFO' value='3'/>
      <enumerator name='MC_LOG_DEBUG' value='4'/>
    </enum-decl>
    <typedef-decl name='mc_log_level' type-id='998d342c' id='4e7b7420'/>
    <typedef-decl name='mc_log_sink' type-id='cd5bf476' id='b5498c91'/>
    <pointer-type-def type-id='5825b4bc' size-in-bits='64' id='cd5bf476'/>
    <function-decl name='mc_version' mangled-name='mc_version' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_version@@MC_0.1'>
      <return type-id='80f4b756'/>
    </function-decl>
    <function-decl name='mc_instruction_set' mangled-name='mc_instruction_set' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_instruction_set@@MC_0.1'>
      <parameter type-id='7d3cd834' name='name'/>
      <return type-id='36d3bd07'/>
    </function-decl>
    <function-decl name='mc_set_log_sink' mangled-name='mc_set_log_sink' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_set_log_sink@@MC_0.1'>
      <parameter type-id='b5498c91' name='sink'/>
      <parameter type-id='eaa32e2f' name='context'/>
      <return type-id='48b5725f'/>
    </function-decl>
    <function-type size-in-bits='64' id='5825b4bc'>
      <parameter type-id='eaa32e2f'/>
      <parameter type-id='4e7b7420'/>
      <parameter type-id='80f4b756'/>
      <return type-id='48b5725f'/>
    </function-type>
  </abi-instr>
  <abi-instr address-size='64' path='comms/src/api/calls/messages.c' language='LANG_C11'>
    <enum-decl name='mc_direction' id='24d1dc1e'>
      <underlying-type type-id='9cac1fee'/>
      <enumerator name='MC_SEND' value='1'/>
      <enumerator name='MC_RECV' value='2'/>
    </enum-decl>
    <class-decl name='mc_message' size-in-bits='320' is-struct='yes' visibility='default' id='3fdfb899'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='direction' type-id='aedb9692' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='32'>
        <var-decl name='type' type-id='19dec195' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='buffer' type-id='eaa32e2f' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='count' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='peer' type-id='95e97e5e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='224'>
        <var-decl name='tag' type-id='95e97e5e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='info' type-id='16ec3ed8' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='mc_message_info' size-in-bits='128' is-struct='yes' visibility='default' id='abbdf6aa'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='source' type-id='95e97e5e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='32'>
        <var-decl name='tag' type-id='95e97e5e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='count' type-id='b59d7dce' visibility='default'/>
      </data-member>
    </class-decl>
    <typedef-decl name='mc_direction' type-id='24d1dc1e' id='aedb9692'/>
    <typedef-decl name='mc_message' type-id='3fdfb899' id='6b402a1c'/>
    <typedef-decl name='mc_message_info' type-id='abbdf6aa' id='3eb3cf21'/>
    <qualified-type-def type-id='6b402a1c' const='yes' id='8e0554cc'/>
    <pointer-type-def type-id='8e0554cc' size-in-bits='64' id='7864a612'/>
    <pointer-type-def type-id='3eb3cf21' size-in-bits='64' id='16ec3ed8'/>
    <function-decl name='mc_send' mangled-name='mc_send' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_send@@MC_0.1'>
      <parameter type-id='9b9cc120' name='comm'/>
      <parameter type-id='eaa32e2f' name='in'/>
      <parameter type-id='b59d7dce' name='count'/>
      <parameter type-id='19dec195' name='type'/>
      <parameter type-id='95e97e5e' name='peer'/>
      <parameter type-id='95e97e5e' name='tag'/>
      <parameter type-id='4a386081' name='call'/>
      <return type-id='36d3bd07'/>
    </function-decl>
    <function-decl name='mc_recv' mangled-name='mc_recv' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_recv@@MC_0.1'>
      <parameter type-id='9b9cc120' name='comm'/>
      <parameter type-id='eaa32e2f' name='out'/>
      <parameter type-id='b59d7dce' name='count'/>
      <parameter type-id='19dec195' name='type'/>
      <parameter type-id='95e97e5e' name='peer'/>
      <parameter type-id='95e97e5e' name='tag'/>
      <parameter type-id='16ec3ed8' name='info'/>
      <parameter type-id='4a386081' name='call'/>
      <return type-id='36d3bd07'/>
    </function-decl>
    <function-decl name='mc_batch' mangled-name='mc_batch' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_batch@@MC_0.1'>
      <parameter type-id='9b9cc120' name='comm'/>
      <parameter type-id='7864a612' name='messages'/>
      <parameter type-id='b59d7dce' name='count'/>
      <parameter type-id='4a386081' name='call'/>
      <return type-id='36d3bd07'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='comms/src/api/calls/persistent.c' language='LANG_C11'>
    <function-decl name='mc_start' mangled-name='mc_start' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_start@@MC_0.1'>
      <parameter type-id='768de2af' name='persistent'/>
      <parameter type-id='4a386081' name='call'/>
      <return type-id='36d3bd07'/>
    </function-decl>
    <function-decl name='mc_persistent_free' mangled-name='mc_persistent_free' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_persistent_free@@MC_0.1'>
      <parameter type-id='768de2af' name='persistent'/>
      <return type-id='48b5725f'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='comms/src/api/calls/pool.c' language='LANG_C11'>
    <function-decl name='mc_mem_pool_alloc' mangled-name='mc_mem_pool_alloc' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_mem_pool_alloc@@MC_0.2'>
      <parameter type-id='b59d7dce' name='bytes'/>
      <parameter type-id='63e171df' name='buffer'/>
      <return type-id='36d3bd07'/>
    </function-decl>
    <function-decl name='mc_mem_pool_free' mangled-name='mc_mem_pool_free' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_mem_pool_free@@MC_0.2'>
      <parameter type-id='eaa32e2f' name='buffer'/>
      <return type-id='36d3bd07'/>
    </function-decl>
    <function-decl name='mc_mem_pool_trim' mangled-name='mc_mem_pool_trim' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_mem_pool_trim@@MC_0.2'>
      <return type-id='48b5725f'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='comms/src/api/calls/variable.c' language='LANG_C11'>
    <qualified-type-def type-id='b59d7dce' const='yes' id='d0fa5dde'/>
    <pointer-type-def type-id='d0fa5dde' size-in-bits='64' id='ee21e71c'/>
    <function-decl name='mc_all_gather_v' mangled-name='mc_all_gather_v' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_all_gather_v@@MC_0.1'>
      <parameter type-id='9b9cc120' name='comm'/>
      <parameter type-id='eaa32e2f' name='in'/>
      <parameter type-id='eaa32e2f' name='out'/>
      <parameter type-id='ee21e71c' name='counts'/>
      <parameter type-id='ee21e71c' name='displs'/>
      <parameter type-id='19dec195' name='type'/>
      <parameter type-id='4a386081' name='call'/>
      <return type-id='36d3bd07'/>
    </function-decl>
    <function-decl name='mc_reduce_scatter_v' mangled-name='mc_reduce_scatter_v' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_reduce_scatter_v@@MC_0.1'>
      <parameter type-id='9b9cc120' name='comm'/>
      <parameter type-id='eaa32e2f' name='in'/>
      <parameter type-id='ee21e71c' name='counts'/>
      <parameter type-id='ee21e71c' name='displs'/>
      <parameter type-id='eaa32e2f' name='out'/>
      <parameter type-id='19dec195' name='type'/>
      <parameter type-id='a9550492' name='op'/>
      <parameter type-id='4a386081' name='call'/>
      <return type-id='36d3bd07'/>
    </function-decl>
    <function-decl name='mc_all_to_all_v' mangled-name='mc_all_to_all_v' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_all_to_all_v@@MC_0.1'>
      <parameter type-id='9b9cc120' name='comm'/>
      <parameter type-id='eaa32e2f' name='in'/>
      <parameter type-id='ee21e71c' name='in_counts'/>
      <parameter type-id='ee21e71c' name='in_displs'/>
      <parameter type-id='eaa32e2f' name='out'/>
      <parameter type-id='ee21e71c' name='out_counts'/>
      <parameter type-id='ee21e71c' name='out_displs'/>
      <parameter type-id='19dec195' name='type'/>
      <parameter type-id='4a386081' name='call'/>
      <return type-id='36d3bd07'/>
    </function-decl>
    <function-decl name='mc_gather_v' mangled-name='mc_gather_v' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_gather_v@@MC_0.1'>
      <parameter type-id='9b9cc120' name='comm'/>
      <parameter type-id='eaa32e2f' name='in'/>
      <parameter type-id='b59d7dce' name='in_count'/>
      <parameter type-id='eaa32e2f' name='out'/>
      <parameter type-id='ee21e71c' name='out_counts'/>
      <parameter type-id='ee21e71c' name='out_displs'/>
      <parameter type-id='19dec195' name='type'/>
      <parameter type-id='95e97e5e' name='root'/>
      <parameter type-id='4a386081' name='call'/>
      <return type-id='36d3bd07'/>
    </function-decl>
    <function-decl name='mc_scatter_v' mangled-name='mc_scatter_v' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_scatter_v@@MC_0.1'>
      <parameter type-id='9b9cc120' name='comm'/>
      <parameter type-id='eaa32e2f' name='in'/>
      <parameter type-id='ee21e71c' name='in_counts'/>
      <parameter type-id='ee21e71c' name='in_displs'/>
      <parameter type-id='eaa32e2f' name='out'/>
      <parameter type-id='b59d7dce' name='out_count'/>
      <parameter type-id='19dec195' name='type'/>
      <parameter type-id='95e97e5e' name='root'/>
      <parameter type-id='4a386081' name='call'/>
      <return type-id='36d3bd07'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='comms/src/api/calls/windows.c' language='LANG_C11'>
    <typedef-decl name='mc_window' type-id='37d911fe' id='52186b85'/>
    <qualified-type-def type-id='52186b85' const='yes' id='e9003c15'/>
    <pointer-type-def type-id='e9003c15' size-in-bits='64' id='0a5ed72d'/>
    <pointer-type-def type-id='52186b85' size-in-bits='64' id='298131f4'/>
    <pointer-type-def type-id='298131f4' size-in-bits='64' id='3461807a'/>
    <function-decl name='mc_window_create' mangled-name='mc_window_create' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_window_create@@MC_0.1'>
      <parameter type-id='9b9cc120' name='comm'/>
      <parameter type-id='eaa32e2f' name='buffer'/>
      <parameter type-id='b59d7dce' name='bytes'/>
      <parameter type-id='3461807a' name='window'/>
      <return type-id='36d3bd07'/>
    </function-decl>
    <function-decl name='mc_window_free' mangled-name='mc_window_free' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_window_free@@MC_0.1'>
      <parameter type-id='298131f4' name='window'/>
      <return type-id='36d3bd07'/>
    </function-decl>
    <function-decl name='mc_window_bytes' mangled-name='mc_window_bytes' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_window_bytes@@MC_0.1'>
      <parameter type-id='0a5ed72d' name='window'/>
      <parameter type-id='95e97e5e' name='peer'/>
      <return type-id='b59d7dce'/>
    </function-decl>
    <function-decl name='mc_put' mangled-name='mc_put' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_put@@MC_0.1'>
      <parameter type-id='298131f4' name='window'/>
      <parameter type-id='eaa32e2f' name='in'/>
      <parameter type-id='b59d7dce' name='count'/>
      <parameter type-id='19dec195' name='type'/>
      <parameter type-id='95e97e5e' name='peer'/>
      <parameter type-id='b59d7dce' name='offset'/>
      <parameter type-id='4a386081' name='call'/>
      <return type-id='36d3bd07'/>
    </function-decl>
    <function-decl name='mc_get' mangled-name='mc_get' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_get@@MC_0.1'>
      <parameter type-id='298131f4' name='window'/>
      <parameter type-id='eaa32e2f' name='out'/>
      <parameter type-id='b59d7dce' name='count'/>
      <parameter type-id='19dec195' name='type'/>
      <parameter type-id='95e97e5e' name='peer'/>
      <parameter type-id='b59d7dce' name='offset'/>
      <parameter type-id='4a386081' name='call'/>
      <return type-id='36d3bd07'/>
    </function-decl>
    <function-decl name='mc_signal' mangled-name='mc_signal' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_signal@@MC_0.1'>
      <parameter type-id='298131f4' name='window'/>
      <parameter type-id='95e97e5e' name='peer'/>
      <parameter type-id='4a386081' name='call'/>
      <return type-id='36d3bd07'/>
    </function-decl>
    <function-decl name='mc_wait_signal' mangled-name='mc_wait_signal' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_wait_signal@@MC_0.1'>
      <parameter type-id='298131f4' name='window'/>
      <parameter type-id='95e97e5e' name='peer'/>
      <parameter type-id='4a386081' name='call'/>
      <return type-id='36d3bd07'/>
    </function-decl>
    <function-decl name='mc_window_map' mangled-name='mc_window_map' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_window_map@@MC_0.1'>
      <parameter type-id='298131f4' name='window'/>
      <parameter type-id='95e97e5e' name='peer'/>
      <parameter type-id='63e171df' name='pointer'/>
      <return type-id='36d3bd07'/>
    </function-decl>
    <class-decl name='mc_window' is-struct='yes' visibility='default' is-declaration-only='yes' id='37d911fe'/>
  </abi-instr>
  <abi-instr address-size='64' path='comms/src/api/comm/comm.c' language='LANG_C11'>
    <function-decl name='mc_comm_abort' mangled-name='mc_comm_abort' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_comm_abort@@MC_0.1'>
      <parameter type-id='9b9cc120' name='comm'/>
      <parameter type-id='80f4b756' name='reason'/>
      <return type-id='36d3bd07'/>
    </function-decl>
    <function-decl name='mc_comm_status' mangled-name='mc_comm_status' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_comm_status@@MC_0.1'>
      <parameter type-id='9b9cc120' name='comm'/>
      <return type-id='36d3bd07'/>
    </function-decl>
    <function-decl name='mc_comm_destroy' mangled-name='mc_comm_destroy' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_comm_destroy@@MC_0.1'>
      <parameter type-id='9b9cc120' name='comm'/>
      <return type-id='36d3bd07'/>
    </function-decl>
    <function-decl name='mc_rank' mangled-name='mc_rank' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_rank@@MC_0.1'>
      <parameter type-id='2a0ba8b1' name='comm'/>
      <return type-id='95e97e5e'/>
    </function-decl>
    <function-decl name='mc_size' mangled-name='mc_size' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_size@@MC_0.1'>
      <parameter type-id='2a0ba8b1' name='comm'/>
      <return type-id='95e97e5e'/>
    </function-decl>
    <function-decl name='mc_comm_name' mangled-name='mc_comm_name' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_comm_name@@MC_0.1'>
      <parameter type-id='2a0ba8b1' name='comm'/>
      <return type-id='80f4b756'/>
    </function-decl>
    <function-decl name='mc_host_of' mangled-name='mc_host_of' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_host_of@@MC_0.1'>
      <parameter type-id='2a0ba8b1' name='comm'/>
      <parameter type-id='95e97e5e' name='rank'/>
      <return type-id='95e97e5e'/>
    </function-decl>
    <function-decl name='mc_parent_rank' mangled-name='mc_parent_rank' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_parent_rank@@MC_0.1'>
      <parameter type-id='2a0ba8b1' name='comm'/>
      <parameter type-id='95e97e5e' name='rank'/>
      <return type-id='95e97e5e'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='comms/src/api/comm/create.c' language='LANG_C11'>
    <class-decl name='mc_comm_options' size-in-bits='256' is-struct='yes' visibility='default' id='5ef52aa3'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='size' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='name' type-id='80f4b756' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='timeout' type-id='a0eb0f08' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='quorum' type-id='b59d7dce' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='mc_store' size-in-bits='256' is-struct='yes' visibility='default' id='b1bbf273'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='size' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='context' type-id='eaa32e2f' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='set' type-id='ac8aa6e7' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='get' type-id='018594ea' visibility='default'/>
      </data-member>
    </class-decl>
    <typedef-decl name='mc_comm_options' type-id='5ef52aa3' id='a10382c4'/>
    <typedef-decl name='mc_store' type-id='b1bbf273' id='6635bf26'/>
    <qualified-type-def type-id='a10382c4' const='yes' id='d897f054'/>
    <pointer-type-def type-id='d897f054' size-in-bits='64' id='752f965a'/>
    <qualified-type-def type-id='6635bf26' const='yes' id='e9cee7b6'/>
    <pointer-type-def type-id='e9cee7b6' size-in-bits='64' id='acb69a94'/>
    <pointer-type-def type-id='9b9cc120' size-in-bits='64' id='01c3e2be'/>
    <pointer-type-def type-id='b59d7dce' size-in-bits='64' id='78c01427'/>
    <pointer-type-def type-id='a5fc22a8' size-in-bits='64' id='018594ea'/>
    <pointer-type-def type-id='8b45cd23' size-in-bits='64' id='ac8aa6e7'/>
    <function-decl name='mc_comm_create' mangled-name='mc_comm_create' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_comm_create@@MC_0.1'>
      <parameter type-id='acb69a94' name='store'/>
      <parameter type-id='95e97e5e' name='rank'/>
      <parameter type-id='95e97e5e' name='size'/>
      <parameter type-id='752f965a' name='options'/>
      <parameter type-id='01c3e2be' name='comm'/>
      <return type-id='36d3bd07'/>
    </function-decl>
    <function-decl name='mc_comm_from_env' mangled-name='mc_comm_from_env' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_comm_from_env@@MC_0.1'>
      <parameter type-id='752f965a' name='options'/>
      <parameter type-id='01c3e2be' name='comm'/>
      <return type-id='36d3bd07'/>
    </function-decl>
    <function-decl name='mc_comm_create_local' mangled-name='mc_comm_create_local' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_comm_create_local@@MC_0.1'>
      <parameter type-id='95e97e5e' name='size'/>
      <parameter type-id='752f965a' name='options'/>
      <parameter type-id='01c3e2be' name='comms'/>
      <return type-id='36d3bd07'/>
    </function-decl>
    <function-type size-in-bits='64' id='a5fc22a8'>
      <parameter type-id='eaa32e2f'/>
      <parameter type-id='80f4b756'/>
      <parameter type-id='a0eb0f08'/>
      <parameter type-id='eaa32e2f'/>
      <parameter type-id='b59d7dce'/>
      <parameter type-id='78c01427'/>
      <return type-id='36d3bd07'/>
    </function-type>
    <function-type size-in-bits='64' id='8b45cd23'>
      <parameter type-id='eaa32e2f'/>
      <parameter type-id='80f4b756'/>
      <parameter type-id='eaa32e2f'/>
      <parameter type-id='b59d7dce'/>
      <return type-id='36d3bd07'/>
    </function-type>
  </abi-instr>
  <abi-instr address-size='64' path='comms/src/api/comm/extend.c' language='LANG_C11'>
    <class-decl name='mc_vote' size-in-bits='384' is-struct='yes' visibility='default' id='fbd29456'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='status' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='values' type-id='81c40843' visibility='default'/>
      </data-member>
    </class-decl>
    <typedef-decl name='__uint64_t' type-id='f0981eeb' id='8910171f'/>
    <typedef-decl name='mc_vote' type-id='fbd29456' id='b8af709d'/>
    <typedef-decl name='uint64_t' type-id='8910171f' id='9c313c2d'/>
    <array-type-def dimensions='1' type-id='9c313c2d' size-in-bits='320' id='81c40843'>
      <subrange length='5' type-id='f0981eeb' id='53010e10'/>
    </array-type-def>
    <pointer-type-def type-id='a0eb0f08' size-in-bits='64' id='7408d286'/>
    <pointer-type-def type-id='b8af709d' size-in-bits='64' id='7d6b0c4c'/>
    <pointer-type-def type-id='c5c76c9c' size-in-bits='64' id='b7f9d8e6'/>
    <function-decl name='mc_comm_settings' mangled-name='mc_comm_settings' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_comm_settings@@MC_0.2'>
      <parameter type-id='2a0ba8b1' name='comm'/>
      <parameter type-id='80f4b756' name='operation'/>
      <parameter type-id='7408d286' name='timeout'/>
      <parameter type-id='7d3cd834' name='instruction_set'/>
      <return type-id='36d3bd07'/>
    </function-decl>
    <function-decl name='mc_agree' mangled-name='mc_agree' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_agree@@MC_0.2'>
      <parameter type-id='9b9cc120' name='comm'/>
      <parameter type-id='80f4b756' name='operation'/>
      <parameter type-id='b8af709d' name='own'/>
      <parameter type-id='80f4b756' name='reason'/>
      <parameter type-id='7d6b0c4c' name='votes'/>
      <parameter type-id='a0eb0f08' name='timeout'/>
      <return type-id='36d3bd07'/>
    </function-decl>
    <function-decl name='mc_comm_fail' mangled-name='mc_comm_fail' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_comm_fail@@MC_0.2'>
      <parameter type-id='9b9cc120' name='comm'/>
      <parameter type-id='80f4b756' name='operation'/>
      <parameter type-id='36d3bd07' name='status'/>
      <parameter type-id='80f4b756' name='reason'/>
      <return type-id='36d3bd07'/>
    </function-decl>
    <function-decl name='mc_comm_attribute' mangled-name='mc_comm_attribute' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_comm_attribute@@MC_0.2'>
      <parameter type-id='9b9cc120' name='comm'/>
      <parameter type-id='eaa32e2f' name='key'/>
      <parameter type-id='b59d7dce' name='bytes'/>
      <parameter type-id='b7f9d8e6' name='release'/>
      <parameter type-id='63e171df' name='attribute'/>
      <return type-id='36d3bd07'/>
    </function-decl>
    <function-type size-in-bits='64' id='c5c76c9c'>
      <parameter type-id='eaa32e2f'/>
      <return type-id='48b5725f'/>
    </function-type>
  </abi-instr>
  <abi-instr address-size='64' path='comms/src/api/comm/split.c' language='LANG_C11'>
    <function-decl name='mc_comm_split' mangled-name='mc_comm_split' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_comm_split@@MC_0.1'>
      <parameter type-id='9b9cc120' name='comm'/>
      <parameter type-id='95e97e5e' name='color'/>
      <parameter type-id='95e97e5e' name='key'/>
      <parameter type-id='752f965a' name='options'/>
      <parameter type-id='01c3e2be' name='child'/>
      <return type-id='36d3bd07'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='comms/src/api/shrink/shrink.c' language='LANG_C11'>
    <qualified-type-def type-id='95e97e5e' const='yes' id='2448a865'/>
    <pointer-type-def type-id='2448a865' size-in-bits='64' id='6d60f45d'/>
    <function-decl name='mc_comm_shrink' mangled-name='mc_comm_shrink' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_comm_shrink@@MC_0.1'>
      <parameter type-id='9b9cc120' name='comm'/>
      <parameter type-id='6d60f45d' name='excluded'/>
      <parameter type-id='b59d7dce' name='count'/>
      <parameter type-id='752f965a' name='options'/>
      <parameter type-id='01c3e2be' name='child'/>
      <return type-id='36d3bd07'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='comms/src/api/trace/counters.c' language='LANG_C11'>
    <class-decl name='mc_counters' size-in-bits='448' is-struct='yes' visibility='default' id='2dcabb13'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='size' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='calls' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='collectives' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='failures' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='input_bytes' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='output_bytes' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='waited' type-id='a0eb0f08' visibility='default'/>
      </data-member>
    </class-decl>
    <typedef-decl name='mc_counters' type-id='2dcabb13' id='5c2df6a8'/>
    <pointer-type-def type-id='5c2df6a8' size-in-bits='64' id='6220ade3'/>
    <function-decl name='mc_comm_counters' mangled-name='mc_comm_counters' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_comm_counters@@MC_0.1'>
      <parameter type-id='9b9cc120' name='comm'/>
      <parameter type-id='6220ade3' name='counters'/>
      <return type-id='36d3bd07'/>
    </function-decl>
    <function-decl name='mc_comm_waits' mangled-name='mc_comm_waits' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_comm_waits@@MC_0.1'>
      <parameter type-id='9b9cc120' name='comm'/>
      <parameter type-id='7408d286' name='seconds'/>
      <parameter type-id='b59d7dce' name='capacity'/>
      <return type-id='36d3bd07'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='comms/src/api/trace/dump.c' language='LANG_C11'>
    <function-decl name='mc_comm_dump' mangled-name='mc_comm_dump' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_comm_dump@@MC_0.1'>
      <parameter type-id='9b9cc120' name='comm'/>
      <parameter type-id='80f4b756' name='folder'/>
      <return type-id='36d3bd07'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='comms/src/api/trace/hooks.c' language='LANG_C11'>
    <class-decl name='mc_event' size-in-bits='832' is-struct='yes' visibility='default' id='f1b775ee'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='size' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='comm' type-id='9b9cc120' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='function' type-id='80f4b756' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='id' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='collective' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='peer' type-id='95e97e5e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='352'>
        <var-decl name='tag' type-id='95e97e5e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='op' type-id='95e97e5e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='416'>
        <var-decl name='asynchronous' type-id='95e97e5e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='448'>
        <var-decl name='inputs' type-id='7ac29b78' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='512'>
        <var-decl name='outputs' type-id='7ac29b78' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='576'>
        <var-decl name='input_count' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='640'>
        <var-decl name='output_count' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='704'>
        <var-decl name='stream' type-id='eaa32e2f' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='768'>
        <var-decl name='memory' type-id='0a4d0911' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='mc_event_buffer' size-in-bits='256' is-struct='yes' visibility='default' id='3b729e79'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='data' type-id='eaa32e2f' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='count' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='offset' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='type' type-id='19dec195' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='224'>
        <var-decl name='peer' type-id='95e97e5e' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='mc_hooks' size-in-bits='384' is-struct='yes' visibility='default' id='450e9bba'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='size' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='context' type-id='eaa32e2f' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='before' type-id='866ff190' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='after' type-id='2f51f54a' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='broken' type-id='ab3ea5ad' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='release' type-id='b7f9d8e6' visibility='default'/>
      </data-member>
    </class-decl>
    <typedef-decl name='mc_event' type-id='f1b775ee' id='49a469f7'/>
    <typedef-decl name='mc_event_buffer' type-id='3b729e79' id='c2ead292'/>
    <typedef-decl name='mc_hooks' type-id='450e9bba' id='d226b3a3'/>
    <qualified-type-def type-id='49a469f7' const='yes' id='39fbcea7'/>
    <pointer-type-def type-id='39fbcea7' size-in-bits='64' id='d46627f7'/>
    <qualified-type-def type-id='c2ead292' const='yes' id='9a400182'/>
    <pointer-type-def type-id='9a400182' size-in-bits='64' id='7ac29b78'/>
    <qualified-type-def type-id='d226b3a3' const='yes' id='7c9d3933'/>
    <pointer-type-def type-id='7c9d3933' size-in-bits='64' id='4480e25b'/>
    <pointer-type-def type-id='9c313c2d' size-in-bits='64' id='5d6479ae'/>
    <pointer-type-def type-id='d8dfad6e' size-in-bits='64' id='866ff190'/>
    <pointer-type-def type-id='5a1114e8' size-in-bits='64' id='2f51f54a'/>
    <pointer-type-def type-id='00e23979' size-in-bits='64' id='ab3ea5ad'/>
    <function-decl name='mc_comm_add_hooks' mangled-name='mc_comm_add_hooks' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_comm_add_hooks@@MC_0.1'>
      <parameter type-id='9b9cc120' name='comm'/>
      <parameter type-id='4480e25b' name='hooks'/>
      <parameter type-id='5d6479ae' name='id'/>
      <return type-id='36d3bd07'/>
    </function-decl>
    <function-decl name='mc_comm_remove_hooks' mangled-name='mc_comm_remove_hooks' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_comm_remove_hooks@@MC_0.1'>
      <parameter type-id='9b9cc120' name='comm'/>
      <parameter type-id='9c313c2d' name='id'/>
      <return type-id='36d3bd07'/>
    </function-decl>
    <function-type size-in-bits='64' id='d8dfad6e'>
      <parameter type-id='eaa32e2f'/>
      <parameter type-id='d46627f7'/>
      <return type-id='48b5725f'/>
    </function-type>
    <function-type size-in-bits='64' id='5a1114e8'>
      <parameter type-id='eaa32e2f'/>
      <parameter type-id='d46627f7'/>
      <parameter type-id='36d3bd07'/>
      <return type-id='48b5725f'/>
    </function-type>
    <function-type size-in-bits='64' id='00e23979'>
      <parameter type-id='eaa32e2f'/>
      <parameter type-id='9b9cc120'/>
      <parameter type-id='36d3bd07'/>
      <return type-id='48b5725f'/>
    </function-type>
  </abi-instr>
  <abi-instr address-size='64' path='comms/src/api/trace/nan_check.c' language='LANG_C11'>
    <function-decl name='mc_comm_check_nan' mangled-name='mc_comm_check_nan' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_comm_check_nan@@MC_0.1'>
      <parameter type-id='9b9cc120' name='comm'/>
      <parameter type-id='95e97e5e' name='on'/>
      <return type-id='36d3bd07'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='comms/src/api/trace/observer.c' language='LANG_C11'>
    <function-decl name='mc_comm_set_global_ranks' mangled-name='mc_comm_set_global_ranks' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_comm_set_global_ranks@@MC_0.2'>
      <parameter type-id='9b9cc120' name='comm'/>
      <parameter type-id='6d60f45d' name='ranks'/>
      <return type-id='36d3bd07'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='comms/src/apps/checkpoint/export.c' language='LANG_C11'>
    <class-decl name='mc_checkpoint_options' size-in-bits='704' is-struct='yes' visibility='default' id='7ef59819'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='size' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='timeout' type-id='a0eb0f08' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='progress' type-id='02ea231c' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='context' type-id='eaa32e2f' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='stream' type-id='eaa32e2f' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='block_bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='cast' type-id='8f92235e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='416'>
        <var-decl name='rank' type-id='95e97e5e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='448'>
        <var-decl name='traits' type-id='854ae47e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='512'>
        <var-decl name='step' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='576'>
        <var-decl name='has_step' type-id='8f92235e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='608'>
        <var-decl name='keep' type-id='8f92235e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='640'>
        <var-decl name='ranks' type-id='95e97e5e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='672'>
        <var-decl name='use_first' type-id='8f92235e' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='mc_traits' size-in-bits='192' is-struct='yes' visibility='default' id='0dd6b347'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='element' type-id='80f4b756' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='same_as' type-id='80f4b756' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='use_first' type-id='8f92235e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='160'>
        <var-decl name='reserved' type-id='8f92235e' visibility='default'/>
      </data-member>
    </class-decl>
    <typedef-decl name='mc_checkpoint' type-id='b8a03644' id='34ea28a7'/>
    <typedef-decl name='mc_checkpoint_options' type-id='7ef59819' id='f701e336'/>
    <typedef-decl name='mc_progress_callback' type-id='db7eb22d' id='02ea231c'/>
    <typedef-decl name='mc_traits' type-id='0dd6b347' id='88526090'/>
    <qualified-type-def type-id='f701e336' const='yes' id='d952dd46'/>
    <pointer-type-def type-id='d952dd46' size-in-bits='64' id='89729104'/>
    <qualified-type-def type-id='88526090' const='yes' id='ebd1d060'/>
    <pointer-type-def type-id='ebd1d060' size-in-bits='64' id='854ae47e'/>
    <pointer-type-def type-id='7ee67639' size-in-bits='64' id='db7eb22d'/>
    <pointer-type-def type-id='34ea28a7' size-in-bits='64' id='69d692c2'/>
    <function-decl name='mc_checkpoint_export' mangled-name='mc_checkpoint_export' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_checkpoint_export@@MC_0.2'>
      <parameter type-id='69d692c2' name='checkpoint'/>
      <parameter type-id='80f4b756' name='part'/>
      <parameter type-id='80f4b756' name='folder'/>
      <parameter type-id='89729104' name='options'/>
      <return type-id='36d3bd07'/>
    </function-decl>
    <class-decl name='mc_checkpoint' is-struct='yes' visibility='default' is-declaration-only='yes' id='b8a03644'/>
    <function-type size-in-bits='64' id='7ee67639'>
      <parameter type-id='eaa32e2f'/>
      <parameter type-id='9c313c2d'/>
      <parameter type-id='9c313c2d'/>
      <return type-id='95e97e5e'/>
    </function-type>
  </abi-instr>
  <abi-instr address-size='64' path='comms/src/apps/checkpoint/find.c' language='LANG_C11'>
    <function-decl name='mc_checkpoint_steps' mangled-name='mc_checkpoint_steps' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_checkpoint_steps@@MC_0.2'>
      <parameter type-id='80f4b756' name='path'/>
      <parameter type-id='5d6479ae' name='steps'/>
      <parameter type-id='b59d7dce' name='capacity'/>
      <parameter type-id='78c01427' name='count'/>
      <return type-id='36d3bd07'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='comms/src/apps/checkpoint/load.c' language='LANG_C11'>
    <class-decl name='mc_checkpoint_array' size-in-bits='320' is-struct='yes' visibility='default' id='3a162e8a'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='name' type-id='80f4b756' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='type' type-id='19dec195' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='96'>
        <var-decl name='memory' type-id='0a4d0911' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='local' type-id='5475faa0' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='mc_local' size-in-bits='128' is-struct='yes' visibility='default' id='1e001809'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='parts' type-id='9561f08e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='count' type-id='b59d7dce' visibility='default'/>
      </data-member>
    </class-decl>
    <typedef-decl name='mc_checkpoint_array' type-id='3a162e8a' id='dc7a2125'/>
    <typedef-decl name='mc_local' type-id='1e001809' id='5475faa0'/>
    <qualified-type-def type-id='dc7a2125' const='yes' id='3e2f5ef5'/>
    <pointer-type-def type-id='3e2f5ef5' size-in-bits='64' id='c392590d'/>
    <qualified-type-def type-id='28d29780' const='yes' id='72ba5dd0'/>
    <pointer-type-def type-id='72ba5dd0' size-in-bits='64' id='9561f08e'/>
    <function-decl name='mc_checkpoint_load' mangled-name='mc_checkpoint_load' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_checkpoint_load@@MC_0.1'>
      <parameter type-id='69d692c2' name='checkpoint'/>
      <parameter type-id='c392590d' name='arrays'/>
      <parameter type-id='b59d7dce' name='count'/>
      <parameter type-id='89729104' name='options'/>
      <return type-id='36d3bd07'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='comms/src/apps/checkpoint/merge.c' language='LANG_C11'>
    <function-decl name='mc_checkpoint_merge' mangled-name='mc_checkpoint_merge' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_checkpoint_merge@@MC_0.1'>
      <parameter type-id='69d692c2' name='checkpoint'/>
      <parameter type-id='80f4b756' name='file'/>
      <parameter type-id='89729104' name='options'/>
      <return type-id='36d3bd07'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='comms/src/apps/checkpoint/open.c' language='LANG_C11'>
    <class-decl name='mc_checkpoint_entry' size-in-bits='1152' is-struct='yes' visibility='default' id='e0c5e48f'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='name' type-id='80f4b756' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='type' type-id='19dec195' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='96'>
        <var-decl name='dimensions' type-id='95e97e5e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='shape' type-id='716c7f0b' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='640'>
        <var-decl name='bytes' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='704'>
        <var-decl name='boxes' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='768'>
        <var-decl name='traits' type-id='88526090' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='960'>
        <var-decl name='ranks' type-id='6d60f45d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='1024'>
        <var-decl name='rank_count' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='1088'>
        <var-decl name='next' type-id='30291f62' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='mc_checkpoint_info' size-in-bits='448' is-struct='yes' visibility='default' id='4194e319'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='version' type-id='95e97e5e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='files' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='arrays' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='values' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='bytes' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='ranks' type-id='95e97e5e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='352'>
        <var-decl name='has_step' type-id='8f92235e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='step' type-id='9c313c2d' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='mc_checkpoint_text' size-in-bits='320' is-struct='yes' visibility='default' id='77df24f2'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='name' type-id='80f4b756' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='text' type-id='80f4b756' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='ranks' type-id='6d60f45d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='rank_count' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='next' type-id='3249deef' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='mc_checkpoint_value' size-in-bits='128' is-struct='yes' visibility='default' id='5891d4ee'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='name' type-id='80f4b756' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='text' type-id='80f4b756' visibility='default'/>
      </data-member>
    </class-decl>
    <typedef-decl name='mc_checkpoint_entry' type-id='e0c5e48f' id='b4347c6c'/>
    <typedef-decl name='mc_checkpoint_info' type-id='4194e319' id='97dc2594'/>
    <typedef-decl name='mc_checkpoint_text' type-id='77df24f2' id='997caf2f'/>
    <typedef-decl name='mc_checkpoint_value' type-id='5891d4ee' id='9d71bcd9'/>
    <qualified-type-def type-id='34ea28a7' const='yes' id='5785e6b7'/>
    <pointer-type-def type-id='5785e6b7' size-in-bits='64' id='64ca0927'/>
    <qualified-type-def type-id='e0c5e48f' const='yes' id='7ef4087c'/>
    <qualified-type-def type-id='b4347c6c' const='yes' id='7ef4087d'/>
    <pointer-type-def type-id='7ef4087c' size-in-bits='64' id='30291f62'/>
    <pointer-type-def type-id='7ef4087d' size-in-bits='64' id='30291f63'/>
    <qualified-type-def type-id='97dc2594' const='yes' id='c5182064'/>
    <pointer-type-def type-id='c5182064' size-in-bits='64' id='92fadaca'/>
    <qualified-type-def type-id='77df24f2' const='yes' id='6695769f'/>
    <qualified-type-def type-id='997caf2f' const='yes' id='669576a0'/>
    <pointer-type-def type-id='6695769f' size-in-bits='64' id='3249deef'/>
    <pointer-type-def type-id='669576a0' size-in-bits='64' id='3249def0'/>
    <qualified-type-def type-id='9d71bcd9' const='yes' id='c8e7ec49'/>
    <pointer-type-def type-id='c8e7ec49' size-in-bits='64' id='a8191fd9'/>
    <pointer-type-def type-id='69d692c2' size-in-bits='64' id='84c94338'/>
    <class-decl name='mc_comm' is-struct='yes' visibility='default' is-declaration-only='yes' id='01b1b8f3'/>
    <function-decl name='mc_checkpoint_open' mangled-name='mc_checkpoint_open' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_checkpoint_open@@MC_0.1'>
      <parameter type-id='9b9cc120' name='comm'/>
      <parameter type-id='80f4b756' name='path'/>
      <parameter type-id='89729104' name='options'/>
      <parameter type-id='84c94338' name='checkpoint'/>
      <return type-id='36d3bd07'/>
    </function-decl>
    <function-decl name='mc_checkpoint_close' mangled-name='mc_checkpoint_close' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_checkpoint_close@@MC_0.1'>
      <parameter type-id='69d692c2' name='checkpoint'/>
      <return type-id='48b5725f'/>
    </function-decl>
    <function-decl name='mc_checkpoint_describe' mangled-name='mc_checkpoint_describe' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_checkpoint_describe@@MC_0.1'>
      <parameter type-id='64ca0927' name='checkpoint'/>
      <return type-id='92fadaca'/>
    </function-decl>
    <function-decl name='mc_checkpoint_entry_at' mangled-name='mc_checkpoint_entry_at' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_checkpoint_entry_at@@MC_0.1'>
      <parameter type-id='64ca0927' name='checkpoint'/>
      <parameter type-id='b59d7dce' name='index'/>
      <return type-id='30291f63'/>
    </function-decl>
    <function-decl name='mc_checkpoint_text_at' mangled-name='mc_checkpoint_text_at' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_checkpoint_text_at@@MC_0.2'>
      <parameter type-id='64ca0927' name='checkpoint'/>
      <parameter type-id='b59d7dce' name='index'/>
      <return type-id='3249def0'/>
    </function-decl>
    <function-decl name='mc_checkpoint_value_at' mangled-name='mc_checkpoint_value_at' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_checkpoint_value_at@@MC_0.1'>
      <parameter type-id='64ca0927' name='checkpoint'/>
      <parameter type-id='b59d7dce' name='index'/>
      <return type-id='a8191fd9'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='comms/src/apps/checkpoint/save.c' language='LANG_C11'>
    <class-decl name='mc_state' size-in-bits='256' is-struct='yes' visibility='default' id='33ff8957'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='arrays' type-id='c392590d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='array_count' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='values' type-id='a8191fd9' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='value_count' type-id='b59d7dce' visibility='default'/>
      </data-member>
    </class-decl>
    <typedef-decl name='mc_state' type-id='33ff8957' id='03ad361e'/>
    <qualified-type-def type-id='03ad361e' const='yes' id='87465eae'/>
    <pointer-type-def type-id='87465eae' size-in-bits='64' id='77c6c9cc'/>
    <class-decl name='mc_comm' is-struct='yes' visibility='default' is-declaration-only='yes' id='01b1b8f4'/>
    <function-decl name='mc_checkpoint_preview' mangled-name='mc_checkpoint_preview' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_checkpoint_preview@@MC_0.2'>
      <parameter type-id='95e97e5e' name='ranks'/>
      <parameter type-id='77c6c9cc' name='state'/>
      <parameter type-id='89729104' name='options'/>
      <parameter type-id='78c01427' name='index_bytes'/>
      <return type-id='36d3bd07'/>
    </function-decl>
    <function-decl name='mc_checkpoint_save' mangled-name='mc_checkpoint_save' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_checkpoint_save@@MC_0.1'>
      <parameter type-id='9b9cc120' name='comm'/>
      <parameter type-id='80f4b756' name='path'/>
      <parameter type-id='77c6c9cc' name='state'/>
      <parameter type-id='89729104' name='options'/>
      <return type-id='36d3bd07'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='comms/src/apps/checkpoint/saver.c' language='LANG_C11'>
    <typedef-decl name='mc_saver' type-id='e88e6757' id='42f131d6'/>
    <pointer-type-def type-id='42f131d6' size-in-bits='64' id='4d0ce79f'/>
    <pointer-type-def type-id='4d0ce79f' size-in-bits='64' id='0050c1ef'/>
    <class-decl name='mc_comm' is-struct='yes' visibility='default' is-declaration-only='yes' id='01b1b8f5'/>
    <class-decl name='mc_saver' is-struct='yes' visibility='default' is-declaration-only='yes' id='e88e6757'/>
    <function-decl name='mc_saver_create' mangled-name='mc_saver_create' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_saver_create@@MC_0.1'>
      <parameter type-id='9b9cc120' name='comm'/>
      <parameter type-id='0050c1ef' name='saver'/>
      <return type-id='36d3bd07'/>
    </function-decl>
    <function-decl name='mc_saver_reserve' mangled-name='mc_saver_reserve' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_saver_reserve@@MC_0.1'>
      <parameter type-id='4d0ce79f' name='saver'/>
      <parameter type-id='77c6c9cc' name='state'/>
      <return type-id='36d3bd07'/>
    </function-decl>
    <function-decl name='mc_saver_start' mangled-name='mc_saver_start' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_saver_start@@MC_0.1'>
      <parameter type-id='4d0ce79f' name='saver'/>
      <parameter type-id='80f4b756' name='path'/>
      <parameter type-id='77c6c9cc' name='state'/>
      <parameter type-id='89729104' name='options'/>
      <return type-id='36d3bd07'/>
    </function-decl>
    <function-decl name='mc_saver_decline' mangled-name='mc_saver_decline' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_saver_decline@@MC_0.1'>
      <parameter type-id='4d0ce79f' name='saver'/>
      <parameter type-id='80f4b756' name='reason'/>
      <return type-id='36d3bd07'/>
    </function-decl>
    <function-decl name='mc_saver_wait' mangled-name='mc_saver_wait' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_saver_wait@@MC_0.1'>
      <parameter type-id='4d0ce79f' name='saver'/>
      <parameter type-id='a0eb0f08' name='seconds'/>
      <return type-id='36d3bd07'/>
    </function-decl>
    <function-decl name='mc_saver_abort' mangled-name='mc_saver_abort' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_saver_abort@@MC_0.1'>
      <parameter type-id='4d0ce79f' name='saver'/>
      <return type-id='48b5725f'/>
    </function-decl>
    <function-decl name='mc_saver_close' mangled-name='mc_saver_close' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_saver_close@@MC_0.1'>
      <parameter type-id='4d0ce79f' name='saver'/>
      <return type-id='36d3bd07'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='comms/src/apps/checkpoint/verify.c' language='LANG_C11'>
    <function-decl name='mc_checkpoint_verify' mangled-name='mc_checkpoint_verify' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_checkpoint_verify@@MC_0.1'>
      <parameter type-id='69d692c2' name='checkpoint'/>
      <parameter type-id='80f4b756' name='name'/>
      <parameter type-id='89729104' name='options'/>
      <return type-id='36d3bd07'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='comms/src/apps/shard/plan.c' language='LANG_C11'>
    <class-decl name='mc_change' size-in-bits='256' is-struct='yes' visibility='default' id='980c6f06'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='name' type-id='80f4b756' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='type' type-id='19dec195' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='mc_move' size-in-bits='1216' is-struct='yes' visibility='default' id='c0e732cf'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='array' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='from' type-id='95e97e5e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='96'>
        <var-decl name='to' type-id='95e97e5e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='start' type-id='716c7f0b' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='704'>
        <var-decl name='extent' type-id='716c7f0b' visibility='default'/>
      </data-member>
    </class-decl>
    <typedef-decl name='mc_change' type-id='980c6f06' id='9d94ff75'/>
    <typedef-decl name='mc_move' type-id='c0e732cf' id='749405cc'/>
    <typedef-decl name='mc_plan' type-id='309d96f9' id='145a1f0a'/>
    <qualified-type-def type-id='9d94ff75' const='yes' id='2044aac5'/>
    <pointer-type-def type-id='2044aac5' size-in-bits='64' id='bb19163d'/>
    <qualified-type-def type-id='145a1f0a' const='yes' id='7e4084ba'/>
    <pointer-type-def type-id='7e4084ba' size-in-bits='64' id='4f90aeb0'/>
    <pointer-type-def type-id='749405cc' size-in-bits='64' id='6a9a4787'/>
    <pointer-type-def type-id='145a1f0a' size-in-bits='64' id='ed80df11'/>
    <pointer-type-def type-id='ed80df11' size-in-bits='64' id='1cdf69e1'/>
    <class-decl name='mc_comm' is-struct='yes' visibility='default' is-declaration-only='yes' id='01b1b8f6'/>
    <function-decl name='mc_plan_preview' mangled-name='mc_plan_preview' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_plan_preview@@MC_0.1'>
      <parameter type-id='95e97e5e' name='rank'/>
      <parameter type-id='95e97e5e' name='size'/>
      <parameter type-id='6d60f45d' name='hosts'/>
      <parameter type-id='bb19163d' name='changes'/>
      <parameter type-id='b59d7dce' name='count'/>
      <parameter type-id='1cdf69e1' name='plan'/>
      <return type-id='36d3bd07'/>
    </function-decl>
    <function-decl name='mc_plan_create' mangled-name='mc_plan_create' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_plan_create@@MC_0.1'>
      <parameter type-id='2a0ba8b1' name='comm'/>
      <parameter type-id='bb19163d' name='changes'/>
      <parameter type-id='b59d7dce' name='count'/>
      <parameter type-id='1cdf69e1' name='plan'/>
      <return type-id='36d3bd07'/>
    </function-decl>
    <function-decl name='mc_plan_free' mangled-name='mc_plan_free' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_plan_free@@MC_0.1'>
      <parameter type-id='ed80df11' name='plan'/>
      <return type-id='48b5725f'/>
    </function-decl>
    <function-decl name='mc_plan_moves' mangled-name='mc_plan_moves' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_plan_moves@@MC_0.1'>
      <parameter type-id='4f90aeb0' name='plan'/>
      <parameter type-id='6a9a4787' name='moves'/>
      <parameter type-id='b59d7dce' name='capacity'/>
      <return type-id='b59d7dce'/>
    </function-decl>
    <class-decl name='mc_plan' is-struct='yes' visibility='default' is-declaration-only='yes' id='309d96f9'/>
  </abi-instr>
  <abi-instr address-size='64' path='comms/src/apps/shard/reshard.c' language='LANG_C11'>
    <qualified-type-def type-id='5475faa0' const='yes' id='38d73850'/>
    <pointer-type-def type-id='38d73850' size-in-bits='64' id='f4cde80e'/>
    <class-decl name='mc_comm' is-struct='yes' visibility='default' is-declaration-only='yes' id='01b1b8f7'/>
    <class-decl name='mc_persistent' is-struct='yes' visibility='default' is-declaration-only='yes' id='c98c5e98'/>
    <class-decl name='mc_request' is-struct='yes' visibility='default' is-declaration-only='yes' id='e8b55a40'/>
    <function-decl name='mc_reshard' mangled-name='mc_reshard' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_reshard@@MC_0.1'>
      <parameter type-id='9b9cc120' name='comm'/>
      <parameter type-id='4f90aeb0' name='plan'/>
      <parameter type-id='f4cde80e' name='in'/>
      <parameter type-id='f4cde80e' name='out'/>
      <parameter type-id='4a386081' name='call'/>
      <return type-id='36d3bd07'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='comms/src/apps/sync/publisher.c' language='LANG_C11'>
    <class-decl name='mc_publisher_options' size-in-bits='192' is-struct='yes' visibility='default' id='2ca85bd3'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='size' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='snapshots' type-id='0a4d0911' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='96'>
        <var-decl name='device' type-id='95e97e5e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='traits' type-id='854ae47e' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='mc_weight' size-in-bits='192' is-struct='yes' visibility='default' id='2b27f3fa'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='name' type-id='80f4b756' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='type' type-id='19dec195' visibility='default'/>
      </data-member>
    </class-decl>
    <typedef-decl name='mc_publisher' type-id='35b32ce2' id='07f2d417'/>
    <typedef-decl name='mc_publisher_options' type-id='2ca85bd3' id='d0c94be6'/>
    <typedef-decl name='mc_weight' type-id='2b27f3fa' id='be025c51'/>
    <qualified-type-def type-id='07f2d417' const='yes' id='47d88487'/>
    <pointer-type-def type-id='47d88487' size-in-bits='64' id='c6d8dc57'/>
    <qualified-type-def type-id='d0c94be6' const='yes' id='edc15d56'/>
    <pointer-type-def type-id='edc15d56' size-in-bits='64' id='c3662a34'/>
    <qualified-type-def type-id='be025c51' const='yes' id='04d962a1'/>
    <pointer-type-def type-id='04d962a1' size-in-bits='64' id='2d3620d1'/>
    <pointer-type-def type-id='07f2d417' size-in-bits='64' id='06cc6260'/>
    <pointer-type-def type-id='06cc6260' size-in-bits='64' id='fdbeba7e'/>
    <class-decl name='mc_comm' is-struct='yes' visibility='default' is-declaration-only='yes' id='01b1b8f8'/>
    <class-decl name='mc_publisher' is-struct='yes' visibility='default' is-declaration-only='yes' id='35b32ce2'/>
    <function-decl name='mc_publisher_create' mangled-name='mc_publisher_create' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_publisher_create@@MC_0.1'>
      <parameter type-id='9b9cc120' name='comm'/>
      <parameter type-id='2d3620d1' name='weights'/>
      <parameter type-id='b59d7dce' name='count'/>
      <parameter type-id='fdbeba7e' name='publisher'/>
      <return type-id='36d3bd07'/>
    </function-decl>
    <function-decl name='mc_publisher_create_with' mangled-name='mc_publisher_create_with' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_publisher_create_with@@MC_0.1'>
      <parameter type-id='9b9cc120' name='comm'/>
      <parameter type-id='2d3620d1' name='weights'/>
      <parameter type-id='b59d7dce' name='count'/>
      <parameter type-id='c3662a34' name='options'/>
      <parameter type-id='fdbeba7e' name='publisher'/>
      <return type-id='36d3bd07'/>
    </function-decl>
    <function-decl name='mc_publisher_address' mangled-name='mc_publisher_address' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_publisher_address@@MC_0.1'>
      <parameter type-id='c6d8dc57' name='publisher'/>
      <return type-id='80f4b756'/>
    </function-decl>
    <function-decl name='mc_publisher_close' mangled-name='mc_publisher_close' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_publisher_close@@MC_0.1'>
      <parameter type-id='06cc6260' name='publisher'/>
      <return type-id='48b5725f'/>
    </function-decl>
    <function-decl name='mc_publish' mangled-name='mc_publish' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_publish@@MC_0.1'>
      <parameter type-id='06cc6260' name='publisher'/>
      <parameter type-id='9c313c2d' name='version'/>
      <parameter type-id='f4cde80e' name='shards'/>
      <return type-id='36d3bd07'/>
    </function-decl>
    <function-decl name='mc_publish_with' mangled-name='mc_publish_with' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_publish_with@@MC_0.1'>
      <parameter type-id='06cc6260' name='publisher'/>
      <parameter type-id='9c313c2d' name='version'/>
      <parameter type-id='f4cde80e' name='shards'/>
      <parameter type-id='4a386081' name='call'/>
      <return type-id='36d3bd07'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='comms/src/apps/sync/pull.c' language='LANG_C11'>
    <class-decl name='mc_pull_result' size-in-bits='192' is-struct='yes' visibility='default' id='1e7d3f7b'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='version' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='bytes' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='changed' type-id='8f92235e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='160'>
        <var-decl name='reserved' type-id='8f92235e' visibility='default'/>
      </data-member>
    </class-decl>
    <typedef-decl name='mc_pull_result' type-id='1e7d3f7b' id='52f51802'/>
    <typedef-decl name='mc_subscriber' type-id='727f1354' id='157fdb0b'/>
    <pointer-type-def type-id='52f51802' size-in-bits='64' id='c2ad60db'/>
    <pointer-type-def type-id='157fdb0b' size-in-bits='64' id='1dd8f8d2'/>
    <function-decl name='mc_pull' mangled-name='mc_pull' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_pull@@MC_0.1'>
      <parameter type-id='1dd8f8d2' name='subscriber'/>
      <parameter type-id='9c313c2d' name='min_version'/>
      <parameter type-id='a0eb0f08' name='wait'/>
      <parameter type-id='f4cde80e' name='shards'/>
      <parameter type-id='c2ad60db' name='result'/>
      <return type-id='36d3bd07'/>
    </function-decl>
    <function-decl name='mc_pull_with' mangled-name='mc_pull_with' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_pull_with@@MC_0.1'>
      <parameter type-id='1dd8f8d2' name='subscriber'/>
      <parameter type-id='9c313c2d' name='min_version'/>
      <parameter type-id='a0eb0f08' name='wait'/>
      <parameter type-id='f4cde80e' name='shards'/>
      <parameter type-id='c2ad60db' name='result'/>
      <parameter type-id='4a386081' name='call'/>
      <return type-id='36d3bd07'/>
    </function-decl>
    <class-decl name='mc_subscriber' is-struct='yes' visibility='default' is-declaration-only='yes' id='727f1354'/>
  </abi-instr>
  <abi-instr address-size='64' path='comms/src/apps/sync/subscriber.c' language='LANG_C11'>
    <class-decl name='mc_subscriber_options' size-in-bits='384' is-struct='yes' visibility='default' id='dac518e9'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='size' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='comm' type-id='9b9cc120' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='timeout' type-id='a0eb0f08' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='rank' type-id='95e97e5e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='224'>
        <var-decl name='reserved' type-id='8f92235e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='traits' type-id='854ae47e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='cast' type-id='8f92235e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='352'>
        <var-decl name='reserved_too' type-id='8f92235e' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='mc_weight_info' size-in-bits='832' is-struct='yes' visibility='default' id='ab2b23eb'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='name' type-id='80f4b756' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='type' type-id='19dec195' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='96'>
        <var-decl name='dimensions' type-id='95e97e5e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='shape' type-id='716c7f0b' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='640'>
        <var-decl name='traits' type-id='88526090' visibility='default'/>
      </data-member>
    </class-decl>
    <typedef-decl name='mc_subscriber_options' type-id='dac518e9' id='495ede02'/>
    <typedef-decl name='mc_weight_info' type-id='ab2b23eb' id='1b1da292'/>
    <qualified-type-def type-id='157fdb0b' const='yes' id='3e5eeafb'/>
    <pointer-type-def type-id='3e5eeafb' size-in-bits='64' id='006ba703'/>
    <qualified-type-def type-id='495ede02' const='yes' id='df301af2'/>
    <pointer-type-def type-id='df301af2' size-in-bits='64' id='30ba4208'/>
    <qualified-type-def type-id='1b1da292' const='yes' id='0268bf62'/>
    <pointer-type-def type-id='0268bf62' size-in-bits='64' id='12e51e58'/>
    <pointer-type-def type-id='1dd8f8d2' size-in-bits='64' id='f48fee68'/>
    <class-decl name='mc_comm' is-struct='yes' visibility='default' is-declaration-only='yes' id='01b1b8f9'/>
    <function-decl name='mc_subscriber_create' mangled-name='mc_subscriber_create' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_subscriber_create@@MC_0.1'>
      <parameter type-id='80f4b756' name='address'/>
      <parameter type-id='2d3620d1' name='weights'/>
      <parameter type-id='b59d7dce' name='count'/>
      <parameter type-id='30ba4208' name='options'/>
      <parameter type-id='f48fee68' name='subscriber'/>
      <return type-id='36d3bd07'/>
    </function-decl>
    <function-decl name='mc_subscriber_published' mangled-name='mc_subscriber_published' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_subscriber_published@@MC_0.2'>
      <parameter type-id='006ba703' name='subscriber'/>
      <parameter type-id='b59d7dce' name='index'/>
      <return type-id='12e51e58'/>
    </function-decl>
    <function-decl name='mc_subscriber_plan' mangled-name='mc_subscriber_plan' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_subscriber_plan@@MC_0.1'>
      <parameter type-id='006ba703' name='subscriber'/>
      <return type-id='4f90aeb0'/>
    </function-decl>
    <function-decl name='mc_subscriber_abort' mangled-name='mc_subscriber_abort' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_subscriber_abort@@MC_0.1'>
      <parameter type-id='1dd8f8d2' name='subscriber'/>
      <return type-id='48b5725f'/>
    </function-decl>
    <function-decl name='mc_subscriber_close' mangled-name='mc_subscriber_close' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_subscriber_close@@MC_0.1'>
      <parameter type-id='1dd8f8d2' name='subscriber'/>
      <return type-id='48b5725f'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='comms/src/core/request.c' language='LANG_C11'>
    <function-decl name='mc_request_test' mangled-name='mc_request_test' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_request_test@@MC_0.1'>
      <parameter type-id='75303447' name='request'/>
      <return type-id='36d3bd07'/>
    </function-decl>
    <function-decl name='mc_request_wait' mangled-name='mc_request_wait' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_request_wait@@MC_0.1'>
      <parameter type-id='75303447' name='request'/>
      <return type-id='36d3bd07'/>
    </function-decl>
    <function-decl name='mc_request_wait_for' mangled-name='mc_request_wait_for' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_request_wait_for@@MC_0.1'>
      <parameter type-id='75303447' name='request'/>
      <parameter type-id='a0eb0f08' name='seconds'/>
      <return type-id='36d3bd07'/>
    </function-decl>
    <function-decl name='mc_request_free' mangled-name='mc_request_free' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_request_free@@MC_0.1'>
      <parameter type-id='75303447' name='request'/>
      <return type-id='48b5725f'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='comms/src/leaves/sharding/mesh.c' language='LANG_C11'>
    <enum-decl name='mc_division' id='4ad128aa'>
      <underlying-type type-id='9cac1fee'/>
      <enumerator name='MC_DIVIDE_ONCE' value='0'/>
      <enumerator name='MC_DIVIDE_NESTED' value='1'/>
    </enum-decl>
    <class-decl name='mc_axis' size-in-bits='64' is-struct='yes' visibility='default' id='e97b92f7'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='size' type-id='95e97e5e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='32'>
        <var-decl name='splits' type-id='95e97e5e' visibility='default'/>
      </data-member>
    </class-decl>
    <typedef-decl name='mc_axis' type-id='e97b92f7' id='b58d8fac'/>
    <typedef-decl name='mc_division' type-id='4ad128aa' id='0b94ddee'/>
    <qualified-type-def type-id='b58d8fac' const='yes' id='03c8c27c'/>
    <pointer-type-def type-id='03c8c27c' size-in-bits='64' id='4b09ed62'/>
    <function-decl name='mc_sharding_of_mesh' mangled-name='mc_sharding_of_mesh' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_sharding_of_mesh@@MC_0.1'>
      <parameter type-id='95e97e5e' name='dimensions'/>
      <parameter type-id='ee21e71c' name='shape'/>
      <parameter type-id='4b09ed62' name='axes'/>
      <parameter type-id='b59d7dce' name='axis_count'/>
      <parameter type-id='6d60f45d' name='ranks'/>
      <parameter type-id='0b94ddee' name='division'/>
      <parameter type-id='a9550492' name='op'/>
      <return type-id='36d3bd07'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='comms/src/leaves/sharding/sharding.c' language='LANG_C11'>
    <array-type-def dimensions='1' type-id='b59d7dce' size-in-bits='512' id='716c7f0b'>
      <subrange length='8' type-id='f0981eeb' id='56e0c0b1'/>
    </array-type-def>
    <class-decl name='mc_shard' size-in-bits='1664' is-struct='yes' visibility='default' id='d3c144f6'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='start' type-id='716c7f0b' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='512'>
        <var-decl name='extent' type-id='716c7f0b' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='1024'>
        <var-decl name='rank' type-id='95e97e5e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='1056'>
        <var-decl name='term' type-id='95e97e5e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='1088'>
        <var-decl name='part' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='1152'>
        <var-decl name='local_start' type-id='716c7f0b' visibility='default'/>
      </data-member>
    </class-decl>
    <typedef-decl name='mc_shard' type-id='d3c144f6' id='b3d0f843'/>
    <qualified-type-def type-id='b3d0f843' const='yes' id='afadd7b3'/>
    <pointer-type-def type-id='afadd7b3' size-in-bits='64' id='27aa65db'/>
    <pointer-type-def type-id='27aa65db' size-in-bits='64' id='623e7a63'/>
    <function-decl name='mc_sharding_create' mangled-name='mc_sharding_create' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_sharding_create@@MC_0.1'>
      <parameter type-id='95e97e5e' name='dimensions'/>
      <parameter type-id='ee21e71c' name='shape'/>
      <parameter type-id='27aa65db' name='shards'/>
      <parameter type-id='b59d7dce' name='count'/>
      <parameter type-id='a9550492' name='op'/>
      <return type-id='36d3bd07'/>
    </function-decl>
    <function-decl name='mc_sharding_free' mangled-name='mc_sharding_free' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_sharding_free@@MC_0.1'>
      <return type-id='48b5725f'/>
    </function-decl>
    <function-decl name='mc_sharding_shards' mangled-name='mc_sharding_shards' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_sharding_shards@@MC_0.1'>
      <parameter type-id='623e7a63' name='shards'/>
      <return type-id='b59d7dce'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='comms/src/leaves/sharding/views.c' language='LANG_C11'>
    <type-decl name='long int' size-in-bits='64' id='95e97e5f'/>
    <array-type-def dimensions='1' type-id='fc84bffe' size-in-bits='512' id='48e9b289'>
      <subrange length='8' type-id='f0981eeb' id='56e0c0b1'/>
    </array-type-def>
    <class-decl name='mc_view' size-in-bits='1152' is-struct='yes' visibility='default' id='d58e69fb'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='data' type-id='eaa32e2f' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='type' type-id='19dec195' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='96'>
        <var-decl name='dimensions' type-id='95e97e5e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='shape' type-id='716c7f0b' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='640'>
        <var-decl name='strides' type-id='48e9b289' visibility='default'/>
      </data-member>
    </class-decl>
    <typedef-decl name='mc_view' type-id='d58e69fb' id='28d29780'/>
    <typedef-decl name='ptrdiff_t' type-id='95e97e5f' id='fc84bffe'/>
    <function-decl name='mc_view_dense' mangled-name='mc_view_dense' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_view_dense@@MC_0.1'>
      <parameter type-id='eaa32e2f' name='data'/>
      <parameter type-id='19dec195' name='type'/>
      <parameter type-id='95e97e5e' name='dimensions'/>
      <parameter type-id='ee21e71c' name='shape'/>
      <return type-id='28d29780'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='comms/src/leaves/store/launcher.c' language='LANG_C11'>
    <pointer-type-def type-id='95e97e5e' size-in-bits='64' id='7292109c'/>
    <function-decl name='mc_rank_from_env' mangled-name='mc_rank_from_env' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_rank_from_env@@MC_0.2'>
      <parameter type-id='7292109c' name='rank'/>
      <parameter type-id='7292109c' name='size'/>
      <return type-id='36d3bd07'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='comms/src/leaves/store/store.c' language='LANG_C11'>
    <pointer-type-def type-id='6635bf26' size-in-bits='64' id='e8745443'/>
    <pointer-type-def type-id='e8745443' size-in-bits='64' id='5820e14b'/>
    <function-decl name='mc_store_from_env' mangled-name='mc_store_from_env' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_store_from_env@@MC_0.1'>
      <parameter type-id='5820e14b' name='store'/>
      <parameter type-id='7292109c' name='process'/>
      <parameter type-id='7292109c' name='processes'/>
      <return type-id='36d3bd07'/>
    </function-decl>
    <function-decl name='mc_store_close' mangled-name='mc_store_close' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_store_close@@MC_0.1'>
      <parameter type-id='e8745443' name='store'/>
      <return type-id='48b5725f'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='comms/src/leaves/types/types.c' language='LANG_C11'>
    <function-decl name='mc_type_size' mangled-name='mc_type_size' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_type_size@@MC_0.1'>
      <parameter type-id='19dec195' name='type'/>
      <return type-id='b59d7dce'/>
    </function-decl>
    <function-decl name='mc_type_name' mangled-name='mc_type_name' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_type_name@@MC_0.1'>
      <parameter type-id='19dec195' name='type'/>
      <return type-id='80f4b756'/>
    </function-decl>
    <function-decl name='mc_op_name' mangled-name='mc_op_name' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_op_name@@MC_0.1'>
      <parameter type-id='a9550492' name='op'/>
      <return type-id='80f4b756'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='comms/src/leaves/util/error.c' language='LANG_C11'>
    <function-decl name='mc_status_name' mangled-name='mc_status_name' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_status_name@@MC_0.1'>
      <parameter type-id='36d3bd07' name='status'/>
      <return type-id='80f4b756'/>
    </function-decl>
    <function-decl name='mc_last_error' mangled-name='mc_last_error' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_last_error@@MC_0.1'>
      <return type-id='80f4b756'/>
    </function-decl>
    <function-decl name='mc_last_culprits' mangled-name='mc_last_culprits' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='mc_last_culprits@@MC_0.1'>
      <parameter type-id='7292109c' name='ranks'/>
      <parameter type-id='b59d7dce' name='capacity'/>
      <return type-id='b59d7dce'/>
    </function-decl>
  </abi-instr>
</abi-corpus>
