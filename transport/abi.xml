<abi-corpus version='2.1' soname='librdma-transport.so.0'>
  <elf-function-symbols>
    <elf-symbol name='rt_abort' version='RT_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_address' version='RT_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_alloc' version='RT_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_arena_find' version='RT_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_arena_reach' version='RT_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_bind' version='RT_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_close' version='RT_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_cma_read' version='RT_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_connect' version='RT_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_connect_abandon' version='RT_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_connect_or_find_gone' version='RT_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_copy_options' version='RT_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_deadline' version='RT_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_deregister' version='RT_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_descriptor_keep' version='RT_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_digests_equal' version='RT_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_discard' version='RT_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_disconnect' version='RT_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_drive' version='RT_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_drive_begin' version='RT_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_drive_end' version='RT_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_endpoint_id' version='RT_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_endpoint_provider' version='RT_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_endpoint_status' version='RT_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_expect_bulk' version='RT_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_fail' version='RT_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_fail_errno' version='RT_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_fail_inherited' version='RT_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_fork_add_handler' version='RT_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_fork_lock' version='RT_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_free' version='RT_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_futex_wait' version='RT_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_futex_wake_all' version='RT_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_hmac' version='RT_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_id' version='RT_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_is_usable_at_exit' version='RT_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_keep_heartbeat' version='RT_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_last_error' version='RT_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_local_accept' version='RT_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_local_connect' version='RT_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_local_listen' version='RT_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_lock_at_exit' version='RT_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_log' version='RT_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_map' version='RT_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_memory_remote' version='RT_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_memory_view' version='RT_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_monotonic' version='RT_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_net_accept' version='RT_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_net_choose' version='RT_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_net_connect' version='RT_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_net_format_host' version='RT_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_net_is_loopback' version='RT_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_net_is_own' version='RT_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_net_listen' version='RT_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_net_prefer_begin' version='RT_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_net_prefer_end' version='RT_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_net_route_to' version='RT_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_net_same_host' version='RT_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_net_with_port' version='RT_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_now' version='RT_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_paused' version='RT_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_private_on_fork' version='RT_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_provider_check' version='RT_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_provider_name' version='RT_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_random' version='RT_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_read' version='RT_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_read_batch' version='RT_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_read_box' version='RT_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_recv' version='RT_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_register' version='RT_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_remote_pack' version='RT_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_remote_unpack' version='RT_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_request_free' version='RT_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_request_test' version='RT_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_request_wait' version='RT_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_request_wait_for' version='RT_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_segment_bytes' version='RT_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_segment_close' version='RT_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_segment_create' version='RT_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_segment_data' version='RT_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_segment_id' version='RT_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_segment_open' version='RT_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_segment_withdraw' version='RT_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_send' version='RT_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_set_free_guard' version='RT_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_set_log_sink' version='RT_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_setting_at' version='RT_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_settings_load' version='RT_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_socket_close' version='RT_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_status_name' version='RT_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_thread_start' version='RT_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_version' version='RT_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_vfail' version='RT_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_wait_notify' version='RT_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_write' version='RT_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_write_batch' version='RT_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_write_box' version='RT_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rt_write_notify' version='RT_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
  </elf-function-symbols>
  <elf-variable-symbols>
    <elf-symbol name='rt_fork_generation' size='4' version='RT_PRIVATE_0.2.0' is-default-version='yes' type='object-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
  </elf-variable-symbols>
  <abi-instr address-size='64' path='transport/src/base/base.c' language='LANG_C11'>
    <type-decl name='char' size-in-bits='8' id='a84c031d'/>
    <enum-decl name='rt_status' id='db8d632d'>
      <underlying-type type-id='9cac1fee'/>
      <enumerator name='RT_OK' value='0'/>
      <enumerator name='RT_PENDING' value='1'/>
      <enumerator name='RT_INVALID_ARGUMENT' value='2'/>
      <enumerator name='RT_NOT_SUPPORTED' value='3'/>
      <enumerator name='RT_OUT_OF_MEMORY' value='4'/>
      <enumerator name='RT_SYSTEM_ERROR' value='5'/>
      <enumerator name='RT_TIMEOUT' value='6'/>
      <enumerator name='RT_ABORTED' value='7'/>
      <enumerator name='RT_PEER_FAILED' value='8'/>
      <enumerator name='RT_MISMATCH' value='9'/>
      <enumerator name='RT_TRUNCATED' value='10'/>
      <enumerator name='RT_OUT_OF_RANGE' value='11'/>
      <enumerator name='RT_ACCESS_DENIED' value='12'/>
    </enum-decl>
    <typedef-decl name='rt_status' type-id='db8d632d' id='a03603b9'/>
    <typedef-decl name='size_t' type-id='f0981eeb' id='b59d7dce'/>
    <type-decl name='unnamed-enum-underlying-type-32' is-anonymous='yes' size-in-bits='32' alignment-in-bits='32' id='9cac1fee'/>
    <type-decl name='unsigned long int' size-in-bits='64' id='f0981eeb'/>
    <qualified-type-def type-id='a84c031d' const='yes' id='9b45d938'/>
    <pointer-type-def type-id='9b45d938' size-in-bits='64' id='80f4b756'/>
    <pointer-type-def type-id='48b5725f' size-in-bits='64' id='eaa32e2f'/>
    <type-decl name='void' id='48b5725f'/>
    <function-decl name='rt_version' mangled-name='rt_version' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_version@@RT_0.1'>
      <return type-id='80f4b756'/>
    </function-decl>
    <function-decl name='rt_copy_options' mangled-name='rt_copy_options' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_copy_options@@RT_PRIVATE_0.2.0'>
      <parameter type-id='eaa32e2f' name='given'/>
      <parameter type-id='eaa32e2f' name='known'/>
      <parameter type-id='b59d7dce' name='known_size'/>
      <parameter type-id='80f4b756' name='what'/>
      <return type-id='a03603b9'/>
    </function-decl>
    <function-decl name='rt_random' mangled-name='rt_random' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_random@@RT_PRIVATE_0.2.0'>
      <parameter type-id='eaa32e2f' name='buffer'/>
      <parameter type-id='b59d7dce' name='bytes'/>
      <return type-id='a03603b9'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='transport/src/base/clock.c' language='LANG_C11'>
    <type-decl name='double' size-in-bits='64' id='a0eb0f08'/>
    <type-decl name='long int' size-in-bits='64' id='95e97e5e'/>
    <typedef-decl name='__int64_t' type-id='95e97e5e' id='0c9942d2'/>
    <typedef-decl name='int64_t' type-id='0c9942d2' id='9da381c4'/>
    <function-decl name='rt_monotonic' mangled-name='rt_monotonic' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_monotonic@@RT_PRIVATE_0.2.0'>
      <return type-id='9da381c4'/>
    </function-decl>
    <function-decl name='rt_paused' mangled-name='rt_paused' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_paused@@RT_PRIVATE_0.2.0'>
      <return type-id='9da381c4'/>
    </function-decl>
    <function-decl name='rt_now' mangled-name='rt_now' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_now@@RT_PRIVATE_0.2.0'>
      <return type-id='9da381c4'/>
    </function-decl>
    <function-decl name='rt_deadline' mangled-name='rt_deadline' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_deadline@@RT_PRIVATE_0.2.0'>
      <parameter type-id='a0eb0f08' name='seconds'/>
      <return type-id='9da381c4'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='transport/src/base/descriptor.c' language='LANG_C11'>
    <type-decl name='int' size-in-bits='32' id='95e97e5f'/>
    <function-decl name='rt_descriptor_keep' mangled-name='rt_descriptor_keep' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_descriptor_keep@@RT_PRIVATE_0.2.0'>
      <parameter type-id='95e97e5f' name='fd'/>
      <return type-id='95e97e5f'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='transport/src/base/error.c' language='LANG_C11'>
    <class-decl name='__va_list_tag' size-in-bits='192' is-struct='yes' visibility='default' id='d5027220'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='gp_offset' type-id='f0981eec' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='32'>
        <var-decl name='fp_offset' type-id='f0981eec' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='overflow_arg_area' type-id='eaa32e2f' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='reg_save_area' type-id='eaa32e2f' visibility='default'/>
      </data-member>
    </class-decl>
    <type-decl name='unsigned int' size-in-bits='32' id='f0981eec'/>
    <pointer-type-def type-id='d5027220' size-in-bits='64' id='b7f2d5e6'/>
    <type-decl name='variadic parameter type' id='2c1145c5'/>
    <function-decl name='rt_last_error' mangled-name='rt_last_error' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_last_error@@RT_0.1'>
      <return type-id='80f4b756'/>
    </function-decl>
    <function-decl name='rt_status_name' mangled-name='rt_status_name' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_status_name@@RT_0.1'>
      <parameter type-id='a03603b9' name='status'/>
      <return type-id='80f4b756'/>
    </function-decl>
    <function-decl name='rt_vfail' mangled-name='rt_vfail' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_vfail@@RT_PRIVATE_0.2.0'>
      <parameter type-id='a03603b9' name='status'/>
      <parameter type-id='80f4b756' name='format'/>
      <parameter type-id='b7f2d5e6' name='arguments'/>
      <return type-id='a03603b9'/>
    </function-decl>
    <function-decl name='rt_fail' mangled-name='rt_fail' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_fail@@RT_PRIVATE_0.2.0'>
      <parameter type-id='a03603b9' name='status'/>
      <parameter type-id='80f4b756' name='format'/>
      <parameter is-variadic='yes'/>
      <return type-id='a03603b9'/>
    </function-decl>
    <function-decl name='rt_fail_errno' mangled-name='rt_fail_errno' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_fail_errno@@RT_PRIVATE_0.2.0'>
      <parameter type-id='95e97e5f' name='error'/>
      <parameter type-id='80f4b756' name='format'/>
      <parameter is-variadic='yes'/>
      <return type-id='a03603b9'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='transport/src/base/fork.c' language='LANG_C11'>
    <typedef-decl name='rt_fork_handler' type-id='d1eb1c93' id='0b361bd8'/>
    <pointer-type-def type-id='0b361bd8' size-in-bits='64' id='94f6ccf3'/>
    <var-decl name='rt_fork_generation' type-id='f0981eec' mangled-name='rt_fork_generation' visibility='default' elf-symbol-id='rt_fork_generation@@RT_PRIVATE_0.2.0'/>
    <class-decl name='rt_fork_handler' is-struct='yes' visibility='default' is-declaration-only='yes' id='d1eb1c93'/>
    <function-decl name='rt_fork_lock' mangled-name='rt_fork_lock' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_fork_lock@@RT_PRIVATE_0.2.0'>
      <return type-id='48b5725f'/>
    </function-decl>
    <function-decl name='rt_fork_add_handler' mangled-name='rt_fork_add_handler' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_fork_add_handler@@RT_PRIVATE_0.2.0'>
      <parameter type-id='94f6ccf3' name='handler'/>
      <return type-id='48b5725f'/>
    </function-decl>
    <function-decl name='rt_fail_inherited' mangled-name='rt_fail_inherited' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_fail_inherited@@RT_PRIVATE_0.2.0'>
      <parameter type-id='80f4b756' name='what'/>
      <return type-id='a03603b9'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='transport/src/base/hmac.c' language='LANG_C11'>
    <type-decl name='bool' size-in-bits='8' id='c894953d'/>
    <typedef-decl name='rt_digest' type-id='23a12374' id='4ef961af'/>
    <qualified-type-def type-id='4ef961af' const='yes' id='383c973f'/>
    <pointer-type-def type-id='383c973f' size-in-bits='64' id='9c61d60f'/>
    <class-decl name='rt_digest' is-struct='yes' visibility='default' is-declaration-only='yes' id='23a12374'/>
    <function-decl name='rt_hmac' mangled-name='rt_hmac' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_hmac@@RT_PRIVATE_0.2.0'>
      <parameter type-id='eaa32e2f' name='key'/>
      <parameter type-id='b59d7dce' name='key_bytes'/>
      <parameter type-id='eaa32e2f' name='message'/>
      <parameter type-id='b59d7dce' name='message_bytes'/>
      <return type-id='4ef961af'/>
    </function-decl>
    <function-decl name='rt_digests_equal' mangled-name='rt_digests_equal' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_digests_equal@@RT_PRIVATE_0.2.0'>
      <parameter type-id='9c61d60f' name='one'/>
      <parameter type-id='9c61d60f' name='other'/>
      <return type-id='c894953d'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='transport/src/base/local_socket.c' language='LANG_C11'>
    <pointer-type-def type-id='95e97e5f' size-in-bits='64' id='7292109c'/>
    <function-decl name='rt_local_listen' mangled-name='rt_local_listen' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_local_listen@@RT_PRIVATE_0.2.0'>
      <parameter type-id='80f4b756' name='name'/>
      <parameter type-id='95e97e5f' name='type'/>
      <parameter type-id='7292109c' name='fd'/>
      <return type-id='a03603b9'/>
    </function-decl>
    <function-decl name='rt_local_connect' mangled-name='rt_local_connect' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_local_connect@@RT_PRIVATE_0.2.0'>
      <parameter type-id='80f4b756' name='name'/>
      <parameter type-id='95e97e5f' name='type'/>
      <parameter type-id='7292109c' name='fd'/>
      <return type-id='a03603b9'/>
    </function-decl>
    <function-decl name='rt_local_accept' mangled-name='rt_local_accept' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_local_accept@@RT_PRIVATE_0.2.0'>
      <parameter type-id='95e97e5f' name='listener'/>
      <parameter type-id='7292109c' name='fd'/>
      <return type-id='a03603b9'/>
    </function-decl>
    <function-decl name='rt_socket_close' mangled-name='rt_socket_close' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_socket_close@@RT_PRIVATE_0.2.0'>
      <parameter type-id='95e97e5f' name='fd'/>
      <return type-id='48b5725f'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='transport/src/base/log.c' language='LANG_C11'>
    <enum-decl name='rt_log_level' id='3eabeae2'>
      <underlying-type type-id='9cac1fee'/>
      <enumerator name='RT_LOG_OFF' value='0'/>
      <enumerator name='RT_LOG_ERROR' value='1'/>
      <enumerator name='RT_LOG_WARN' value='2'/>
      <enumerator name='RT_LOG_INFO' value='3'/>
      <enumerator name='RT_LOG_DEBUG' value='4'/>
    </enum-decl>
    <typedef-decl name='rt_log_level' type-id='3eabeae2' id='dc038586'/>
    <typedef-decl name='rt_log_sink' type-id='a0bd3fe0' id='9d551cb3'/>
    <pointer-type-def type-id='75136d2e' size-in-bits='64' id='a0bd3fe0'/>
    <function-decl name='rt_set_log_sink' mangled-name='rt_set_log_sink' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_set_log_sink@@RT_0.1'>
      <parameter type-id='9d551cb3' name='sink'/>
      <parameter type-id='eaa32e2f' name='context'/>
      <return type-id='48b5725f'/>
    </function-decl>
    <function-decl name='rt_log' mangled-name='rt_log' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_log@@RT_PRIVATE_0.2.0'>
      <parameter type-id='dc038586' name='level'/>
      <parameter type-id='80f4b756' name='format'/>
      <parameter is-variadic='yes'/>
      <return type-id='48b5725f'/>
    </function-decl>
    <function-type size-in-bits='64' id='75136d2e'>
      <parameter type-id='eaa32e2f'/>
      <parameter type-id='dc038586'/>
      <parameter type-id='80f4b756'/>
      <return type-id='48b5725f'/>
    </function-type>
  </abi-instr>
  <abi-instr address-size='64' path='transport/src/base/settings.c' language='LANG_C11'>
    <class-decl name='rt_setting' size-in-bits='192' is-struct='yes' visibility='default' id='a0948db8'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='name' type-id='80f4b756' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='default_value' type-id='80f4b756' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='help' type-id='80f4b756' visibility='default'/>
      </data-member>
    </class-decl>
    <typedef-decl name='rt_setting' type-id='a0948db8' id='e025dac5'/>
    <typedef-decl name='rt_settings' type-id='94db3691' id='91974c82'/>
    <qualified-type-def type-id='e025dac5' const='yes' id='e2b6ea15'/>
    <pointer-type-def type-id='e2b6ea15' size-in-bits='64' id='24f2c12d'/>
    <pointer-type-def type-id='91974c82' size-in-bits='64' id='f5c6d2d9'/>
    <class-decl name='rt_settings' is-struct='yes' visibility='default' is-declaration-only='yes' id='94db3691'/>
    <function-decl name='rt_setting_at' mangled-name='rt_setting_at' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_setting_at@@RT_0.1'>
      <parameter type-id='b59d7dce' name='index'/>
      <return type-id='24f2c12d'/>
    </function-decl>
    <function-decl name='rt_settings_load' mangled-name='rt_settings_load' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_settings_load@@RT_PRIVATE_0.2.0'>
      <parameter type-id='f5c6d2d9' name='settings'/>
      <return type-id='a03603b9'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='transport/src/base/thread.c' language='LANG_C11'>
    <array-type-def dimensions='1' type-id='a84c031d' size-in-bits='320' id='36c46961'>
      <subrange length='40' type-id='f0981eeb' id='8f80b239'/>
    </array-type-def>
    <type-decl name='short int' size-in-bits='16' id='95e97e60'/>
    <class-decl name='__pthread_internal_list' size-in-bits='128' is-struct='yes' visibility='default' id='0e01899c'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='__prev' type-id='4d98cd5a' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='__next' type-id='4d98cd5a' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='__pthread_mutex_s' size-in-bits='320' is-struct='yes' visibility='default' id='4c734837'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='__lock' type-id='95e97e5f' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='32'>
        <var-decl name='__count' type-id='f0981eec' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='__owner' type-id='95e97e5f' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='96'>
        <var-decl name='__nusers' type-id='f0981eec' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='__kind' type-id='95e97e5f' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='160'>
        <var-decl name='__spins' type-id='95e97e60' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='176'>
        <var-decl name='__elision' type-id='95e97e60' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='__list' type-id='518fb49c' visibility='default'/>
      </data-member>
    </class-decl>
    <typedef-decl name='__pthread_list_t' type-id='0e01899c' id='518fb49c'/>
    <typedef-decl name='__uint32_t' type-id='f0981eec' id='62f1140c'/>
    <typedef-decl name='pthread_mutex_t' type-id='70681f9b' id='7a6844eb'/>
    <typedef-decl name='pthread_t' type-id='f0981eeb' id='4051f5e7'/>
    <typedef-decl name='uint32_t' type-id='62f1140c' id='8f92235e'/>
    <union-decl name='pthread_mutex_t' size-in-bits='320' naming-typedef-id='7a6844eb' visibility='default' id='70681f9b'>
      <data-member access='public'>
        <var-decl name='__data' type-id='4c734837' visibility='default'/>
      </data-member>
      <data-member access='public'>
        <var-decl name='__size' type-id='36c46961' visibility='default'/>
      </data-member>
      <data-member access='public'>
        <var-decl name='__align' type-id='95e97e5e' visibility='default'/>
      </data-member>
    </union-decl>
    <pointer-type-def type-id='0e01899c' size-in-bits='64' id='4d98cd5a'/>
    <pointer-type-def type-id='7a6844eb' size-in-bits='64' id='18c91f9e'/>
    <pointer-type-def type-id='4051f5e7' size-in-bits='64' id='e01b5462'/>
    <pointer-type-def type-id='cd5d79f4' size-in-bits='64' id='5ad9edb6'/>
    <function-decl name='rt_thread_start' mangled-name='rt_thread_start' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_thread_start@@RT_PRIVATE_0.2.0'>
      <parameter type-id='80f4b756' name='name'/>
      <parameter type-id='5ad9edb6' name='run'/>
      <parameter type-id='eaa32e2f' name='argument'/>
      <parameter type-id='e01b5462' name='thread'/>
      <return type-id='a03603b9'/>
    </function-decl>
    <function-decl name='rt_futex_wait' mangled-name='rt_futex_wait' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_futex_wait@@RT_PRIVATE_0.2.0'>
      <parameter type-id='8f92235e' name='expected'/>
      <parameter type-id='9da381c4' name='deadline'/>
      <return type-id='48b5725f'/>
    </function-decl>
    <function-decl name='rt_futex_wake_all' mangled-name='rt_futex_wake_all' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_futex_wake_all@@RT_PRIVATE_0.2.0'>
      <return type-id='48b5725f'/>
    </function-decl>
    <function-decl name='rt_lock_at_exit' mangled-name='rt_lock_at_exit' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_lock_at_exit@@RT_PRIVATE_0.2.0'>
      <parameter type-id='18c91f9e' name='lock'/>
      <return type-id='c894953d'/>
    </function-decl>
    <function-type size-in-bits='64' id='cd5d79f4'>
      <parameter type-id='eaa32e2f'/>
      <return type-id='eaa32e2f'/>
    </function-type>
  </abi-instr>
  <abi-instr address-size='64' path='transport/src/core/calls.c' language='LANG_C11'>
    <array-type-def dimensions='1' type-id='b59d7dce' size-in-bits='512' id='716c7f0b'>
      <subrange length='8' type-id='f0981eeb' id='56e0c0b1'/>
    </array-type-def>
    <class-decl name='rt_arrival' size-in-bits='192' is-struct='yes' visibility='default' id='3a212cc9'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='sender' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='bytes' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='value' type-id='8f92235e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='160'>
        <var-decl name='reserved' type-id='8f92235e' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='rt_box' size-in-bits='1664' is-struct='yes' visibility='default' id='c97c9365'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='run_bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='dimensions' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='extent' type-id='716c7f0b' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='640'>
        <var-decl name='local_stride' type-id='716c7f0b' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='1152'>
        <var-decl name='remote_stride' type-id='716c7f0b' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='rt_call' size-in-bits='320' is-struct='yes' visibility='default' id='a5650ecc'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='size' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='request' type-id='d904d0ed' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='timeout' type-id='a0eb0f08' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='callback' type-id='5e1101b8' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='context' type-id='eaa32e2f' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='rt_piece' size-in-bits='448' is-struct='yes' visibility='default' id='3f8d7b4e'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='local' type-id='9a21e33a' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='remote' type-id='b907c91d' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='rt_remote' size-in-bits='256' is-struct='yes' visibility='default' id='a2a6c68a'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='address' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='bytes' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='key' type-id='c1c22e6c' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='rt_view' size-in-bits='192' is-struct='yes' visibility='default' id='5a9f9fd5'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='data' type-id='eaa32e2f' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='memory' type-id='46bb46d7' visibility='default'/>
      </data-member>
    </class-decl>
    <typedef-decl name='rt_arrival' type-id='3a212cc9' id='0717d2fc'/>
    <typedef-decl name='rt_box' type-id='c97c9365' id='9fe30250'/>
    <typedef-decl name='rt_call' type-id='a5650ecc' id='15ff657f'/>
    <typedef-decl name='rt_callback' type-id='e628b0b2' id='5e1101b8'/>
    <typedef-decl name='rt_endpoint' type-id='ce80fdfd' id='be26bbf2'/>
    <typedef-decl name='rt_memory' type-id='f8018f2f' id='acf3f328'/>
    <typedef-decl name='rt_piece' type-id='3f8d7b4e' id='db45f307'/>
    <typedef-decl name='rt_remote' type-id='a2a6c68a' id='b907c91d'/>
    <typedef-decl name='rt_request' type-id='0dcdca15' id='a978d830'/>
    <typedef-decl name='rt_transport' type-id='6ba62b69' id='d0bd5abc'/>
    <typedef-decl name='rt_view' type-id='5a9f9fd5' id='9a21e33a'/>
    <array-type-def dimensions='1' type-id='9c313c2d' size-in-bits='128' id='c1c22e6c'>
      <subrange length='2' type-id='f0981eeb' id='52efc4ef'/>
    </array-type-def>
    <qualified-type-def type-id='0717d2fc' const='yes' id='eb83d10c'/>
    <pointer-type-def type-id='eb83d10c' size-in-bits='64' id='e6823ed2'/>
    <qualified-type-def type-id='9fe30250' const='yes' id='60aba220'/>
    <pointer-type-def type-id='60aba220' size-in-bits='64' id='383015be'/>
    <qualified-type-def type-id='15ff657f' const='yes' id='19f2e64f'/>
    <pointer-type-def type-id='19f2e64f' size-in-bits='64' id='3e60b0ff'/>
    <qualified-type-def type-id='db45f307' const='yes' id='eaf3ac97'/>
    <pointer-type-def type-id='eaf3ac97' size-in-bits='64' id='9a98ed87'/>
    <pointer-type-def type-id='0717d2fc' size-in-bits='64' id='678d5e81'/>
    <pointer-type-def type-id='be26bbf2' size-in-bits='64' id='6c0b266d'/>
    <pointer-type-def type-id='acf3f328' size-in-bits='64' id='46bb46d7'/>
    <pointer-type-def type-id='a978d830' size-in-bits='64' id='0ed57355'/>
    <pointer-type-def type-id='0ed57355' size-in-bits='64' id='d904d0ed'/>
    <pointer-type-def type-id='d0bd5abc' size-in-bits='64' id='913138a1'/>
    <pointer-type-def type-id='536cd430' size-in-bits='64' id='e628b0b2'/>
    <function-decl name='rt_write' mangled-name='rt_write' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_write@@RT_0.1'>
      <parameter type-id='6c0b266d' name='peer'/>
      <parameter type-id='9a21e33a' name='from'/>
      <parameter type-id='b907c91d' name='to'/>
      <parameter type-id='3e60b0ff' name='call'/>
      <return type-id='a03603b9'/>
    </function-decl>
    <function-decl name='rt_read' mangled-name='rt_read' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_read@@RT_0.1'>
      <parameter type-id='6c0b266d' name='peer'/>
      <parameter type-id='9a21e33a' name='to'/>
      <parameter type-id='b907c91d' name='from'/>
      <parameter type-id='3e60b0ff' name='call'/>
      <return type-id='a03603b9'/>
    </function-decl>
    <function-decl name='rt_write_batch' mangled-name='rt_write_batch' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_write_batch@@RT_0.1'>
      <parameter type-id='6c0b266d' name='peer'/>
      <parameter type-id='9a98ed87' name='pieces'/>
      <parameter type-id='b59d7dce' name='count'/>
      <parameter type-id='3e60b0ff' name='call'/>
      <return type-id='a03603b9'/>
    </function-decl>
    <function-decl name='rt_read_batch' mangled-name='rt_read_batch' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_read_batch@@RT_0.1'>
      <parameter type-id='6c0b266d' name='peer'/>
      <parameter type-id='9a98ed87' name='pieces'/>
      <parameter type-id='b59d7dce' name='count'/>
      <parameter type-id='3e60b0ff' name='call'/>
      <return type-id='a03603b9'/>
    </function-decl>
    <function-decl name='rt_write_box' mangled-name='rt_write_box' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_write_box@@RT_0.1'>
      <parameter type-id='6c0b266d' name='peer'/>
      <parameter type-id='9a21e33a' name='from'/>
      <parameter type-id='b907c91d' name='to'/>
      <parameter type-id='383015be' name='box'/>
      <parameter type-id='3e60b0ff' name='call'/>
      <return type-id='a03603b9'/>
    </function-decl>
    <function-decl name='rt_read_box' mangled-name='rt_read_box' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_read_box@@RT_0.1'>
      <parameter type-id='6c0b266d' name='peer'/>
      <parameter type-id='9a21e33a' name='to'/>
      <parameter type-id='b907c91d' name='from'/>
      <parameter type-id='383015be' name='box'/>
      <parameter type-id='3e60b0ff' name='call'/>
      <return type-id='a03603b9'/>
    </function-decl>
    <function-decl name='rt_map' mangled-name='rt_map' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_map@@RT_0.1'>
      <parameter type-id='6c0b266d' name='peer'/>
      <parameter type-id='b907c91d' name='remote'/>
      <parameter type-id='3e60b0ff' name='call'/>
      <parameter type-id='63e171df' name='pointer'/>
      <return type-id='a03603b9'/>
    </function-decl>
    <function-decl name='rt_write_notify' mangled-name='rt_write_notify' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_write_notify@@RT_0.1'>
      <parameter type-id='6c0b266d' name='peer'/>
      <parameter type-id='9a21e33a' name='from'/>
      <parameter type-id='b907c91d' name='to'/>
      <parameter type-id='8f92235e' name='value'/>
      <parameter type-id='3e60b0ff' name='call'/>
      <return type-id='a03603b9'/>
    </function-decl>
    <function-decl name='rt_send' mangled-name='rt_send' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_send@@RT_0.1'>
      <parameter type-id='6c0b266d' name='peer'/>
      <parameter type-id='9a21e33a' name='from'/>
      <parameter type-id='3e60b0ff' name='call'/>
      <return type-id='a03603b9'/>
    </function-decl>
    <function-decl name='rt_recv' mangled-name='rt_recv' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_recv@@RT_0.1'>
      <parameter type-id='913138a1' name='transport'/>
      <parameter type-id='6c0b266d' name='from'/>
      <parameter type-id='9a21e33a' name='to'/>
      <parameter type-id='3e60b0ff' name='call'/>
      <parameter type-id='678d5e81' name='arrival'/>
      <return type-id='a03603b9'/>
    </function-decl>
    <function-decl name='rt_discard' mangled-name='rt_discard' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_discard@@RT_PRIVATE_0.2.0'>
      <parameter type-id='913138a1' name='transport'/>
      <parameter type-id='e6823ed2' name='message'/>
      <return type-id='a03603b9'/>
    </function-decl>
    <function-decl name='rt_wait_notify' mangled-name='rt_wait_notify' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_wait_notify@@RT_0.1'>
      <parameter type-id='913138a1' name='transport'/>
      <parameter type-id='6c0b266d' name='from'/>
      <parameter type-id='3e60b0ff' name='call'/>
      <parameter type-id='678d5e81' name='arrival'/>
      <return type-id='a03603b9'/>
    </function-decl>
    <class-decl name='rt_transport' is-struct='yes' visibility='default' is-declaration-only='yes' id='6ba62b69'/>
    <class-decl name='rt_endpoint' is-struct='yes' visibility='default' is-declaration-only='yes' id='ce80fdfd'/>
    <class-decl name='rt_request' is-struct='yes' visibility='default' is-declaration-only='yes' id='0dcdca15'/>
    <class-decl name='rt_memory' is-struct='yes' visibility='default' is-declaration-only='yes' id='f8018f2f'/>
    <function-type size-in-bits='64' id='536cd430'>
      <parameter type-id='eaa32e2f'/>
      <parameter type-id='a03603b9'/>
      <return type-id='48b5725f'/>
    </function-type>
  </abi-instr>
  <abi-instr address-size='64' path='transport/src/core/endpoint.c' language='LANG_C11'>
    <enum-decl name='rt_provider' id='662ed90a'>
      <underlying-type type-id='9cac1fee'/>
      <enumerator name='RT_PROVIDER_SHM' value='1'/>
      <enumerator name='RT_PROVIDER_TCP' value='2'/>
      <enumerator name='RT_PROVIDER_VERBS' value='4'/>
      <enumerator name='RT_PROVIDER_UCX' value='8'/>
    </enum-decl>
    <typedef-decl name='rt_provider' type-id='662ed90a' id='922e081e'/>
    <pointer-type-def type-id='c894953d' size-in-bits='64' id='d8e6b335'/>
    <qualified-type-def type-id='be26bbf2' const='yes' id='a5484502'/>
    <pointer-type-def type-id='a5484502' size-in-bits='64' id='58c4ddf8'/>
    <pointer-type-def type-id='6c0b266d' size-in-bits='64' id='5c8d41c5'/>
    <function-decl name='rt_endpoint_status' mangled-name='rt_endpoint_status' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_endpoint_status@@RT_0.1'>
      <parameter type-id='6c0b266d' name='peer'/>
      <return type-id='a03603b9'/>
    </function-decl>
    <function-decl name='rt_endpoint_provider' mangled-name='rt_endpoint_provider' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_endpoint_provider@@RT_0.1'>
      <parameter type-id='58c4ddf8' name='peer'/>
      <return type-id='922e081e'/>
    </function-decl>
    <function-decl name='rt_endpoint_id' mangled-name='rt_endpoint_id' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_endpoint_id@@RT_0.1'>
      <parameter type-id='58c4ddf8' name='peer'/>
      <return type-id='9c313c2d'/>
    </function-decl>
    <function-decl name='rt_abort' mangled-name='rt_abort' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_abort@@RT_0.1'>
      <parameter type-id='6c0b266d' name='peer'/>
      <return type-id='a03603b9'/>
    </function-decl>
    <function-decl name='rt_disconnect' mangled-name='rt_disconnect' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_disconnect@@RT_0.1'>
      <parameter type-id='6c0b266d' name='peer'/>
      <return type-id='a03603b9'/>
    </function-decl>
    <function-decl name='rt_connect_abandon' mangled-name='rt_connect_abandon' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_connect_abandon@@RT_PRIVATE_0.2.0'>
      <parameter type-id='0ed57355' name='request'/>
      <return type-id='48b5725f'/>
    </function-decl>
    <function-decl name='rt_connect_or_find_gone' mangled-name='rt_connect_or_find_gone' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_connect_or_find_gone@@RT_PRIVATE_0.2.0'>
      <parameter type-id='913138a1' name='transport'/>
      <parameter type-id='80f4b756' name='address'/>
      <parameter type-id='3e60b0ff' name='call'/>
      <parameter type-id='5c8d41c5' name='peer'/>
      <parameter type-id='d8e6b335' name='is_gone'/>
      <return type-id='a03603b9'/>
    </function-decl>
    <function-decl name='rt_connect' mangled-name='rt_connect' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_connect@@RT_0.1'>
      <parameter type-id='913138a1' name='transport'/>
      <parameter type-id='80f4b756' name='address'/>
      <parameter type-id='3e60b0ff' name='call'/>
      <parameter type-id='5c8d41c5' name='peer'/>
      <return type-id='a03603b9'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='transport/src/core/events.c' language='LANG_C11'>
    <function-decl name='rt_keep_heartbeat' mangled-name='rt_keep_heartbeat' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_keep_heartbeat@@RT_PRIVATE_0.2.0'>
      <parameter type-id='913138a1' name='transport'/>
      <return type-id='48b5725f'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='transport/src/core/progress.c' language='LANG_C11'>
    <function-decl name='rt_drive' mangled-name='rt_drive' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_drive@@RT_PRIVATE_0.2.0'>
      <parameter type-id='913138a1' name='transport'/>
      <return type-id='c894953d'/>
    </function-decl>
    <function-decl name='rt_drive_begin' mangled-name='rt_drive_begin' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_drive_begin@@RT_PRIVATE_0.2.0'>
      <parameter type-id='913138a1' name='transport'/>
      <return type-id='48b5725f'/>
    </function-decl>
    <function-decl name='rt_drive_end' mangled-name='rt_drive_end' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_drive_end@@RT_PRIVATE_0.2.0'>
      <parameter type-id='913138a1' name='transport'/>
      <parameter type-id='c894953d' name='will_sleep'/>
      <return type-id='48b5725f'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='transport/src/core/provider.c' language='LANG_C11'>
    <function-decl name='rt_provider_name' mangled-name='rt_provider_name' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_provider_name@@RT_0.1'>
      <parameter type-id='922e081e' name='provider'/>
      <return type-id='80f4b756'/>
    </function-decl>
    <function-decl name='rt_provider_check' mangled-name='rt_provider_check' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_provider_check@@RT_0.1'>
      <parameter type-id='922e081e' name='provider'/>
      <return type-id='a03603b9'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='transport/src/core/registry.c' language='LANG_C11'>
    <enum-decl name='rt_access' id='c03d4171'>
      <underlying-type type-id='9cac1fee'/>
      <enumerator name='RT_ACCESS_READ_WRITE' value='0'/>
      <enumerator name='RT_ACCESS_READ_ONLY' value='1'/>
      <enumerator name='RT_ACCESS_LOCAL' value='2'/>
    </enum-decl>
    <enum-decl name='rt_memory_kind' id='104084af'>
      <underlying-type type-id='9cac1fee'/>
      <enumerator name='RT_MEMORY_HOST' value='0'/>
      <enumerator name='RT_MEMORY_DEVICE' value='1'/>
      <enumerator name='RT_MEMORY_DMABUF' value='2'/>
    </enum-decl>
    <class-decl name='rt_memory_options' size-in-bits='256' is-struct='yes' visibility='default' id='1686852e'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='size' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='kind' type-id='7e1d3dd3' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='96'>
        <var-decl name='access' type-id='b0d7ed9d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='dmabuf_offset' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='dmabuf_fd' type-id='95e97e5f' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='224'>
        <var-decl name='reserved' type-id='8f92235e' visibility='default'/>
      </data-member>
    </class-decl>
    <typedef-decl name='rt_access' type-id='c03d4171' id='b0d7ed9d'/>
    <typedef-decl name='rt_memory_kind' type-id='104084af' id='7e1d3dd3'/>
    <typedef-decl name='rt_memory_options' type-id='1686852e' id='22e90175'/>
    <qualified-type-def type-id='22e90175' const='yes' id='f2799205'/>
    <pointer-type-def type-id='f2799205' size-in-bits='64' id='e4611ffd'/>
    <pointer-type-def type-id='46bb46d7' size-in-bits='64' id='55d0c047'/>
    <pointer-type-def type-id='b907c91d' size-in-bits='64' id='2bfc3918'/>
    <pointer-type-def type-id='9a21e33a' size-in-bits='64' id='c1857f95'/>
    <function-decl name='rt_register' mangled-name='rt_register' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_register@@RT_0.1'>
      <parameter type-id='eaa32e2f' name='buffer'/>
      <parameter type-id='b59d7dce' name='bytes'/>
      <parameter type-id='e4611ffd' name='options'/>
      <parameter type-id='55d0c047' name='memory'/>
      <return type-id='a03603b9'/>
    </function-decl>
    <function-decl name='rt_deregister' mangled-name='rt_deregister' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_deregister@@RT_0.1'>
      <parameter type-id='46bb46d7' name='memory'/>
      <return type-id='a03603b9'/>
    </function-decl>
    <function-decl name='rt_memory_view' mangled-name='rt_memory_view' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_memory_view@@RT_0.1'>
      <parameter type-id='46bb46d7' name='memory'/>
      <parameter type-id='b59d7dce' name='offset'/>
      <parameter type-id='b59d7dce' name='bytes'/>
      <parameter type-id='c1857f95' name='view'/>
      <return type-id='a03603b9'/>
    </function-decl>
    <function-decl name='rt_memory_remote' mangled-name='rt_memory_remote' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_memory_remote@@RT_0.1'>
      <parameter type-id='46bb46d7' name='memory'/>
      <parameter type-id='b59d7dce' name='offset'/>
      <parameter type-id='b59d7dce' name='bytes'/>
      <parameter type-id='2bfc3918' name='remote'/>
      <return type-id='a03603b9'/>
    </function-decl>
    <function-decl name='rt_remote_pack' mangled-name='rt_remote_pack' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_remote_pack@@RT_0.1'>
      <parameter type-id='b907c91d' name='remote'/>
      <parameter type-id='eaa32e2f' name='packed'/>
      <parameter type-id='b59d7dce' name='capacity'/>
      <return type-id='a03603b9'/>
    </function-decl>
    <function-decl name='rt_remote_unpack' mangled-name='rt_remote_unpack' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_remote_unpack@@RT_0.1'>
      <parameter type-id='eaa32e2f' name='packed'/>
      <parameter type-id='b59d7dce' name='bytes'/>
      <parameter type-id='2bfc3918' name='remote'/>
      <return type-id='a03603b9'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='transport/src/core/request.c' language='LANG_C11'>
    <function-decl name='rt_request_test' mangled-name='rt_request_test' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_request_test@@RT_0.1'>
      <parameter type-id='0ed57355' name='request'/>
      <return type-id='a03603b9'/>
    </function-decl>
    <function-decl name='rt_request_wait_for' mangled-name='rt_request_wait_for' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_request_wait_for@@RT_0.1'>
      <parameter type-id='0ed57355' name='request'/>
      <parameter type-id='a0eb0f08' name='seconds'/>
      <return type-id='a03603b9'/>
    </function-decl>
    <function-decl name='rt_request_wait' mangled-name='rt_request_wait' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_request_wait@@RT_0.1'>
      <parameter type-id='0ed57355' name='request'/>
      <return type-id='a03603b9'/>
    </function-decl>
    <function-decl name='rt_request_free' mangled-name='rt_request_free' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_request_free@@RT_0.1'>
      <parameter type-id='0ed57355' name='request'/>
      <return type-id='48b5725f'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='transport/src/core/service.c' language='LANG_C11'>
    <function-decl name='rt_is_usable_at_exit' mangled-name='rt_is_usable_at_exit' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_is_usable_at_exit@@RT_PRIVATE_0.2.0'>
      <parameter type-id='913138a1' name='transport'/>
      <return type-id='c894953d'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='transport/src/core/transport.c' language='LANG_C11'>
    <class-decl name='rt_options' size-in-bits='192' is-struct='yes' visibility='default' id='15d22512'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='size' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='timeout' type-id='a0eb0f08' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='providers' type-id='8f92235e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='160'>
        <var-decl name='reserved' type-id='8f92235e' visibility='default'/>
      </data-member>
    </class-decl>
    <typedef-decl name='rt_options' type-id='15d22512' id='bd710e0b'/>
    <qualified-type-def type-id='bd710e0b' const='yes' id='5007835b'/>
    <pointer-type-def type-id='5007835b' size-in-bits='64' id='6cd3eae3'/>
    <qualified-type-def type-id='d0bd5abc' const='yes' id='e6671e6c'/>
    <pointer-type-def type-id='e6671e6c' size-in-bits='64' id='fa54a832'/>
    <pointer-type-def type-id='913138a1' size-in-bits='64' id='1b7c02d1'/>
    <function-decl name='rt_address' mangled-name='rt_address' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_address@@RT_0.1'>
      <parameter type-id='fa54a832' name='transport'/>
      <return type-id='80f4b756'/>
    </function-decl>
    <function-decl name='rt_id' mangled-name='rt_id' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_id@@RT_0.1'>
      <parameter type-id='fa54a832' name='transport'/>
      <return type-id='9c313c2d'/>
    </function-decl>
    <function-decl name='rt_bind' mangled-name='rt_bind' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_bind@@RT_0.1'>
      <parameter type-id='6cd3eae3' name='options'/>
      <parameter type-id='1b7c02d1' name='transport'/>
      <return type-id='a03603b9'/>
    </function-decl>
    <function-decl name='rt_close' mangled-name='rt_close' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_close@@RT_0.1'>
      <parameter type-id='913138a1' name='transport'/>
      <return type-id='a03603b9'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='transport/src/core/users.c' language='LANG_C11'>
    <typedef-decl name='rt_free_guard' type-id='d58e5572' id='abd14e8f'/>
    <pointer-type-def type-id='dc9ef968' size-in-bits='64' id='d58e5572'/>
    <function-decl name='rt_set_free_guard' mangled-name='rt_set_free_guard' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_set_free_guard@@RT_PRIVATE_0.2.0'>
      <parameter type-id='abd14e8f' name='guard'/>
      <return type-id='48b5725f'/>
    </function-decl>
    <function-decl name='rt_free' mangled-name='rt_free' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_free@@RT_0.1'>
      <parameter type-id='eaa32e2f' name='buffer'/>
      <return type-id='a03603b9'/>
    </function-decl>
    <function-type size-in-bits='64' id='dc9ef968'>
      <parameter type-id='eaa32e2f'/>
      <parameter type-id='b59d7dce'/>
      <return type-id='a03603b9'/>
    </function-type>
  </abi-instr>
  <abi-instr address-size='64' path='transport/src/memory/alloc.c' language='LANG_C11'>
    <typedef-decl name='__uint64_t' type-id='f0981eeb' id='8910171f'/>
    <typedef-decl name='uint64_t' type-id='8910171f' id='9c313c2d'/>
    <pointer-type-def type-id='9c313c2d' size-in-bits='64' id='5d6479ae'/>
    <pointer-type-def type-id='eaa32e2f' size-in-bits='64' id='63e171df'/>
    <function-decl name='rt_arena_find' mangled-name='rt_arena_find' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_arena_find@@RT_PRIVATE_0.2.0'>
      <parameter type-id='eaa32e2f' name='data'/>
      <parameter type-id='b59d7dce' name='bytes'/>
      <parameter type-id='5d6479ae' name='offset'/>
      <return type-id='c894953d'/>
    </function-decl>
    <function-decl name='rt_alloc' mangled-name='rt_alloc' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_alloc@@RT_0.1'>
      <parameter type-id='b59d7dce' name='bytes'/>
      <parameter type-id='63e171df' name='buffer'/>
      <return type-id='a03603b9'/>
    </function-decl>
    <function-decl name='rt_private_on_fork' mangled-name='rt_private_on_fork' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_private_on_fork@@RT_PRIVATE_0.2.0'>
      <parameter type-id='eaa32e2f' name='buffer'/>
      <return type-id='a03603b9'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='transport/src/memory/copy.c' language='LANG_C11'>
    <function-decl name='rt_expect_bulk' mangled-name='rt_expect_bulk' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_expect_bulk@@RT_PRIVATE_0.2.0'>
      <parameter type-id='9c313c2d' name='bytes'/>
      <return type-id='48b5725f'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='transport/src/memory/segment.c' language='LANG_C11'>
    <typedef-decl name='rt_segment' type-id='92f195d5' id='72905530'/>
    <qualified-type-def type-id='72905530' const='yes' id='02fa6360'/>
    <pointer-type-def type-id='02fa6360' size-in-bits='64' id='fa2a4d7e'/>
    <pointer-type-def type-id='72905530' size-in-bits='64' id='e3c9f2b5'/>
    <pointer-type-def type-id='e3c9f2b5' size-in-bits='64' id='35e8f04d'/>
    <class-decl name='rt_segment' is-struct='yes' visibility='default' is-declaration-only='yes' id='92f195d5'/>
    <function-decl name='rt_segment_create' mangled-name='rt_segment_create' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_segment_create@@RT_PRIVATE_0.2.0'>
      <parameter type-id='b59d7dce' name='bytes'/>
      <parameter type-id='35e8f04d' name='segment'/>
      <return type-id='a03603b9'/>
    </function-decl>
    <function-decl name='rt_segment_withdraw' mangled-name='rt_segment_withdraw' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_segment_withdraw@@RT_PRIVATE_0.2.0'>
      <parameter type-id='e3c9f2b5' name='segment'/>
      <return type-id='48b5725f'/>
    </function-decl>
    <function-decl name='rt_segment_close' mangled-name='rt_segment_close' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_segment_close@@RT_PRIVATE_0.2.0'>
      <parameter type-id='e3c9f2b5' name='segment'/>
      <return type-id='48b5725f'/>
    </function-decl>
    <function-decl name='rt_segment_id' mangled-name='rt_segment_id' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_segment_id@@RT_PRIVATE_0.2.0'>
      <parameter type-id='fa2a4d7e' name='segment'/>
      <return type-id='9c313c2d'/>
    </function-decl>
    <function-decl name='rt_segment_data' mangled-name='rt_segment_data' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_segment_data@@RT_PRIVATE_0.2.0'>
      <parameter type-id='fa2a4d7e' name='segment'/>
      <return type-id='eaa32e2f'/>
    </function-decl>
    <function-decl name='rt_segment_bytes' mangled-name='rt_segment_bytes' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_segment_bytes@@RT_PRIVATE_0.2.0'>
      <parameter type-id='fa2a4d7e' name='segment'/>
      <return type-id='b59d7dce'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='transport/src/net/address.c' language='LANG_C11'>
    <typedef-decl name='__uint16_t' type-id='f0981eed' id='253c2d2a'/>
    <typedef-decl name='uint16_t' type-id='253c2d2a' id='149c6638'/>
    <type-decl name='unsigned short int' size-in-bits='16' id='f0981eed'/>
    <pointer-type-def type-id='a84c031d' size-in-bits='64' id='26a90f95'/>
    <function-decl name='rt_net_is_loopback' mangled-name='rt_net_is_loopback' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_net_is_loopback@@RT_PRIVATE_0.2.0'>
      <return type-id='c894953d'/>
    </function-decl>
    <function-decl name='rt_net_same_host' mangled-name='rt_net_same_host' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_net_same_host@@RT_PRIVATE_0.2.0'>
      <return type-id='c894953d'/>
    </function-decl>
    <function-decl name='rt_net_with_port' mangled-name='rt_net_with_port' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_net_with_port@@RT_PRIVATE_0.2.0'>
      <parameter type-id='149c6638' name='port'/>
      <return type-id='48b5725f'/>
    </function-decl>
    <function-decl name='rt_net_format_host' mangled-name='rt_net_format_host' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_net_format_host@@RT_PRIVATE_0.2.0'>
      <parameter type-id='26a90f95' name='text'/>
      <return type-id='80f4b756'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='transport/src/net/interfaces.c' language='LANG_C11'>
    <typedef-decl name='rt_net_addresses' type-id='8175b1ac' id='7a9e0fb9'/>
    <qualified-type-def type-id='91974c82' const='yes' id='4bf2fe92'/>
    <pointer-type-def type-id='4bf2fe92' size-in-bits='64' id='4786fba8'/>
    <pointer-type-def type-id='7a9e0fb9' size-in-bits='64' id='22da425a'/>
    <class-decl name='rt_net_addresses' is-struct='yes' visibility='default' is-declaration-only='yes' id='8175b1ac'/>
    <function-decl name='rt_net_choose' mangled-name='rt_net_choose' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_net_choose@@RT_PRIVATE_0.2.0'>
      <parameter type-id='4786fba8' name='settings'/>
      <parameter type-id='22da425a' name='addresses'/>
      <return type-id='a03603b9'/>
    </function-decl>
    <function-decl name='rt_net_is_own' mangled-name='rt_net_is_own' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_net_is_own@@RT_PRIVATE_0.2.0'>
      <return type-id='c894953d'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='transport/src/net/preference.c' language='LANG_C11'>
    <array-type-def dimensions='1' type-id='a84c031d' size-in-bits='112' id='f01a039e'>
      <subrange length='14' type-id='f0981eeb' id='48882d96'/>
    </array-type-def>
    <class-decl name='sockaddr' size-in-bits='128' is-struct='yes' visibility='default' id='5221b18a'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='sa_family' type-id='376fda66' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='16'>
        <var-decl name='sa_data' type-id='f01a039e' visibility='default'/>
      </data-member>
    </class-decl>
    <typedef-decl name='sa_family_t' type-id='f0981eed' id='376fda66'/>
    <qualified-type-def type-id='5221b18a' const='yes' id='9fb24b7f'/>
    <pointer-type-def type-id='9fb24b7f' size-in-bits='64' id='baac96cf'/>
    <function-decl name='rt_net_prefer_begin' mangled-name='rt_net_prefer_begin' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_net_prefer_begin@@RT_PRIVATE_0.2.0'>
      <parameter type-id='baac96cf' name='address'/>
      <return type-id='48b5725f'/>
    </function-decl>
    <function-decl name='rt_net_prefer_end' mangled-name='rt_net_prefer_end' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_net_prefer_end@@RT_PRIVATE_0.2.0'>
      <return type-id='48b5725f'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='transport/src/net/socket.c' language='LANG_C11'>
    <function-decl name='rt_net_listen' mangled-name='rt_net_listen' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_net_listen@@RT_PRIVATE_0.2.0'>
      <parameter type-id='f0981eec' name='flags'/>
      <parameter type-id='7292109c' name='fd'/>
      <return type-id='95e97e5f'/>
    </function-decl>
    <function-decl name='rt_net_accept' mangled-name='rt_net_accept' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_net_accept@@RT_PRIVATE_0.2.0'>
      <parameter type-id='95e97e5f' name='listener'/>
      <parameter type-id='7292109c' name='fd'/>
      <return type-id='a03603b9'/>
    </function-decl>
    <function-decl name='rt_net_connect' mangled-name='rt_net_connect' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_net_connect@@RT_PRIVATE_0.2.0'>
      <parameter type-id='7292109c' name='fd'/>
      <return type-id='95e97e5f'/>
    </function-decl>
    <function-decl name='rt_net_route_to' mangled-name='rt_net_route_to' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_net_route_to@@RT_PRIVATE_0.2.0'>
      <return type-id='c894953d'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='transport/src/providers/shm/shm.c' language='LANG_C11'>
    <class-decl name='rt_segment' is-struct='yes' visibility='default' is-declaration-only='yes' id='92f195d6'/>
    <function-decl name='rt_segment_open' mangled-name='rt_segment_open' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_segment_open@@RT_PRIVATE_0.2.0'>
      <parameter type-id='6c0b266d' name='owner'/>
      <parameter type-id='9c313c2d' name='id'/>
      <parameter type-id='9da381c4' name='deadline'/>
      <parameter type-id='35e8f04d' name='segment'/>
      <return type-id='a03603b9'/>
    </function-decl>
    <function-decl name='rt_arena_reach' mangled-name='rt_arena_reach' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_arena_reach@@RT_PRIVATE_0.2.0'>
      <parameter type-id='6c0b266d' name='peer'/>
      <parameter type-id='9c313c2d' name='offset'/>
      <parameter type-id='b59d7dce' name='bytes'/>
      <parameter type-id='63e171df' name='pointer'/>
      <return type-id='a03603b9'/>
    </function-decl>
    <function-decl name='rt_cma_read' mangled-name='rt_cma_read' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rt_cma_read@@RT_PRIVATE_0.2.0'>
      <parameter type-id='6c0b266d' name='peer'/>
      <parameter type-id='eaa32e2f' name='to'/>
      <parameter type-id='9c313c2d' name='address'/>
      <parameter type-id='b59d7dce' name='bytes'/>
      <return type-id='a03603b9'/>
    </function-decl>
  </abi-instr>
</abi-corpus>
