<abi-corpus version='2.1' soname='libncclx.so.0'>
  <elf-function-symbols>
    <elf-symbol name='ncclxAllGatherExec' version='NCCLX_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ncclxAllGatherInit' version='NCCLX_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ncclxAllReduceReproducible' version='NCCLX_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ncclxAllReduceSparseBlock' version='NCCLX_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ncclxAllToAllExec' version='NCCLX_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ncclxAllToAllInit' version='NCCLX_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ncclxAllToAllv' version='NCCLX_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ncclxCombine' version='NCCLX_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ncclxCommAbort' version='NCCLX_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ncclxCommCreate' version='NCCLX_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ncclxCommDestroy' version='NCCLX_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ncclxCommDump' version='NCCLX_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ncclxCommGetAsyncError' version='NCCLX_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ncclxCommGetHint' version='NCCLX_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ncclxCommPlace' version='NCCLX_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ncclxCommRelease' version='NCCLX_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ncclxCommSetHint' version='NCCLX_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ncclxDeviceAllToAllv' version='NCCLX_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ncclxDispatch' version='NCCLX_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ncclxGetInfo' version='NCCLX_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ncclxGetUniqueId' version='NCCLX_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ncclxHintsCreate' version='NCCLX_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ncclxHintsFree' version='NCCLX_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ncclxHintsSet' version='NCCLX_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ncclxHintsUse' version='NCCLX_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ncclxLastCause' version='NCCLX_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ncclxLastError' version='NCCLX_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ncclxMemAlloc' version='NCCLX_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ncclxMemFree' version='NCCLX_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ncclxPFree' version='NCCLX_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ncclxPutSignal' version='NCCLX_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ncclxReduceScatterQuantize' version='NCCLX_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ncclxSignal' version='NCCLX_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ncclxStreamSynchronize' version='NCCLX_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ncclxWaitSignal' version='NCCLX_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ncclxWinFree' version='NCCLX_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ncclxWinRegister' version='NCCLX_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ncclx_all_reduce' version='NCCLX_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ncclx_begin' version='NCCLX_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ncclx_check_buffer' version='NCCLX_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ncclx_check_cuda' version='NCCLX_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ncclx_check_nccl' version='NCCLX_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ncclx_create' version='NCCLX_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ncclx_dma_buf' version='NCCLX_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ncclx_end' version='NCCLX_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ncclx_enter_device' version='NCCLX_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ncclx_group_end' version='NCCLX_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ncclx_group_start' version='NCCLX_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ncclx_launch_box_copy' version='NCCLX_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ncclx_launch_local_reduce' version='NCCLX_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ncclx_leave_device' version='NCCLX_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ncclx_load' version='NCCLX_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ncclx_load_cuda' version='NCCLX_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ncclx_recv' version='NCCLX_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ncclx_reduce' version='NCCLX_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ncclx_reduce_scatter' version='NCCLX_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ncclx_relax' version='NCCLX_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ncclx_scratch' version='NCCLX_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ncclx_send' version='NCCLX_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ncclx_unrelax' version='NCCLX_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ncclx_wait' version='NCCLX_PRIVATE_0.2.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
  </elf-function-symbols>
  <abi-instr address-size='64' path='ncclx/src/arguments.c' language='LANG_C11'>
    <type-decl name='bool' size-in-bits='8' id='c894953d'/>
    <type-decl name='char' size-in-bits='8' id='a84c031d'/>
    <typedef-decl name='ncclx_call' type-id='d15910cc' id='4d8c3621'/>
    <typedef-decl name='size_t' type-id='f0981eeb' id='b59d7dce'/>
    <type-decl name='unsigned long int' size-in-bits='64' id='f0981eeb'/>
    <qualified-type-def type-id='a84c031d' const='yes' id='9b45d938'/>
    <pointer-type-def type-id='9b45d938' size-in-bits='64' id='80f4b756'/>
    <pointer-type-def type-id='4d8c3621' size-in-bits='64' id='5b55e7aa'/>
    <pointer-type-def type-id='48b5725f' size-in-bits='64' id='eaa32e2f'/>
    <type-decl name='void' id='48b5725f'/>
    <class-decl name='ncclx_call' is-struct='yes' visibility='default' is-declaration-only='yes' id='d15910cc'/>
    <function-decl name='ncclx_check_buffer' mangled-name='ncclx_check_buffer' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ncclx_check_buffer@@NCCLX_PRIVATE_0.2.0'>
      <parameter type-id='5b55e7aa' name='call'/>
      <parameter type-id='80f4b756' name='what'/>
      <parameter type-id='eaa32e2f' name='buffer'/>
      <parameter type-id='b59d7dce' name='bytes'/>
      <return type-id='c894953d'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='ncclx/src/call.c' language='LANG_C11'>
    <type-decl name='double' size-in-bits='64' id='a0eb0f08'/>
    <enum-decl name='cudaError' id='c1231f3b'>
      <underlying-type type-id='9cac1fee'/>
    </enum-decl>
    <enum-decl name='ncclResult_t' naming-typedef-id='8bfd98fa' id='a604eeee'>
      <underlying-type type-id='9cac1fee'/>
      <enumerator name='ncclSuccess' value='0'/>
      <enumerator name='ncclUnhandledCudaError' value='1'/>
      <enumerator name='ncclSystemError' value='2'/>
      <enumerator name='ncclInternalError' value='3'/>
      <enumerator name='ncclInvalidArgument' value='4'/>
      <enumerator name='ncclInvalidUsage' value='5'/>
      <enumerator name='ncclRemoteError' value='6'/>
      <enumerator name='ncclInProgress' value='7'/>
      <enumerator name='ncclTimeout' value='8'/>
    </enum-decl>
    <type-decl name='int' size-in-bits='32' id='95e97e5e'/>
    <typedef-decl name='cudaError_t' type-id='c1231f3b' id='6723719c'/>
    <typedef-decl name='cudaStream_t' type-id='075513f9' id='c2c3d08c'/>
    <typedef-decl name='ncclComm_t' type-id='6e30818d' id='66e7a713'/>
    <typedef-decl name='ncclResult_t' type-id='a604eeee' id='8bfd98fa'/>
    <type-decl name='unnamed-enum-underlying-type-32' is-anonymous='yes' size-in-bits='32' alignment-in-bits='32' id='9cac1fee'/>
    <pointer-type-def type-id='20f43441' size-in-bits='64' id='075513f9'/>
    <pointer-type-def type-id='f87b68ad' size-in-bits='64' id='6e30818d'/>
    <class-decl name='CUstream_st' is-struct='yes' visibility='default' is-declaration-only='yes' id='20f43441'/>
    <class-decl name='ncclComm' is-struct='yes' visibility='default' is-declaration-only='yes' id='f87b68ad'/>
    <function-decl name='ncclx_begin' mangled-name='ncclx_begin' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ncclx_begin@@NCCLX_PRIVATE_0.2.0'>
      <parameter type-id='5b55e7aa' name='call'/>
      <parameter type-id='80f4b756' name='name'/>
      <parameter type-id='66e7a713' name='comm'/>
      <parameter type-id='c2c3d08c' name='stream'/>
      <parameter type-id='a0eb0f08' name='timeout'/>
      <return type-id='c894953d'/>
    </function-decl>
    <function-decl name='ncclx_end' mangled-name='ncclx_end' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ncclx_end@@NCCLX_PRIVATE_0.2.0'>
      <parameter type-id='5b55e7aa' name='call'/>
      <return type-id='8bfd98fa'/>
    </function-decl>
    <function-decl name='ncclx_check_nccl' mangled-name='ncclx_check_nccl' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ncclx_check_nccl@@NCCLX_PRIVATE_0.2.0'>
      <parameter type-id='5b55e7aa' name='call'/>
      <parameter type-id='80f4b756' name='function'/>
      <parameter type-id='8bfd98fa' name='result'/>
      <return type-id='c894953d'/>
    </function-decl>
    <function-decl name='ncclx_check_cuda' mangled-name='ncclx_check_cuda' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ncclx_check_cuda@@NCCLX_PRIVATE_0.2.0'>
      <parameter type-id='5b55e7aa' name='call'/>
      <parameter type-id='80f4b756' name='function'/>
      <parameter type-id='6723719c' name='error'/>
      <return type-id='c894953d'/>
    </function-decl>
    <function-decl name='ncclx_group_start' mangled-name='ncclx_group_start' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ncclx_group_start@@NCCLX_PRIVATE_0.2.0'>
      <parameter type-id='5b55e7aa' name='call'/>
      <return type-id='c894953d'/>
    </function-decl>
    <function-decl name='ncclx_group_end' mangled-name='ncclx_group_end' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ncclx_group_end@@NCCLX_PRIVATE_0.2.0'>
      <parameter type-id='5b55e7aa' name='call'/>
      <return type-id='c894953d'/>
    </function-decl>
    <function-decl name='ncclx_send' mangled-name='ncclx_send' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ncclx_send@@NCCLX_PRIVATE_0.2.0'>
      <parameter type-id='5b55e7aa' name='call'/>
      <parameter type-id='eaa32e2f' name='from'/>
      <parameter type-id='b59d7dce' name='bytes'/>
      <parameter type-id='95e97e5e' name='peer'/>
      <return type-id='c894953d'/>
    </function-decl>
    <function-decl name='ncclx_recv' mangled-name='ncclx_recv' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ncclx_recv@@NCCLX_PRIVATE_0.2.0'>
      <parameter type-id='5b55e7aa' name='call'/>
      <parameter type-id='eaa32e2f' name='to'/>
      <parameter type-id='b59d7dce' name='bytes'/>
      <parameter type-id='95e97e5e' name='peer'/>
      <return type-id='c894953d'/>
    </function-decl>
    <function-decl name='ncclx_wait' mangled-name='ncclx_wait' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ncclx_wait@@NCCLX_PRIVATE_0.2.0'>
      <parameter type-id='5b55e7aa' name='call'/>
      <return type-id='c894953d'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='ncclx/src/comm.c' language='LANG_C11'>
    <pointer-type-def type-id='a84c031d' size-in-bits='64' id='26a90f95'/>
    <pointer-type-def type-id='95e97e5e' size-in-bits='64' id='7292109c'/>
    <class-decl name='ncclComm' is-struct='yes' visibility='default' is-declaration-only='yes' id='f87b68ae'/>
    <function-decl name='ncclxCommPlace' mangled-name='ncclxCommPlace' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ncclxCommPlace@@NCCLX_0.1'>
      <parameter type-id='66e7a713' name='comm'/>
      <parameter type-id='7292109c' name='rank'/>
      <parameter type-id='7292109c' name='nranks'/>
      <parameter type-id='7292109c' name='device'/>
      <return type-id='8bfd98fa'/>
    </function-decl>
    <function-decl name='ncclxCommSetHint' mangled-name='ncclxCommSetHint' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ncclxCommSetHint@@NCCLX_0.1'>
      <parameter type-id='66e7a713' name='comm'/>
      <parameter type-id='80f4b756' name='key'/>
      <parameter type-id='80f4b756' name='value'/>
      <return type-id='8bfd98fa'/>
    </function-decl>
    <function-decl name='ncclxCommGetHint' mangled-name='ncclxCommGetHint' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ncclxCommGetHint@@NCCLX_0.1'>
      <parameter type-id='66e7a713' name='comm'/>
      <parameter type-id='80f4b756' name='key'/>
      <parameter type-id='26a90f95' name='value'/>
      <return type-id='8bfd98fa'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='ncclx/src/create.c' language='LANG_C11'>
    <array-type-def dimensions='1' type-id='a84c031d' size-in-bits='1024' id='e3204322'>
      <subrange length='128' type-id='f0981eeb' id='1eb1687a'/>
    </array-type-def>
    <class-decl name='ncclUniqueId' size-in-bits='1024' is-struct='yes' naming-typedef-id='eec1df32' visibility='default' id='9a7b692f'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='internal' type-id='e3204322' visibility='default'/>
      </data-member>
    </class-decl>
    <typedef-decl name='ncclUniqueId' type-id='9a7b692f' id='eec1df32'/>
    <typedef-decl name='ncclxHints' type-id='d7177dab' id='20d1174e'/>
    <pointer-type-def type-id='9b3b543e' size-in-bits='64' id='0bec2760'/>
    <qualified-type-def type-id='eec1df32' const='yes' id='c168f622'/>
    <pointer-type-def type-id='c168f622' size-in-bits='64' id='803b4e98'/>
    <qualified-type-def type-id='20d1174e' const='yes' id='8e531afe'/>
    <pointer-type-def type-id='8e531afe' size-in-bits='64' id='e0d33bbc'/>
    <pointer-type-def type-id='66e7a713' size-in-bits='64' id='99b5b01c'/>
    <pointer-type-def type-id='eec1df32' size-in-bits='64' id='ab6dbf67'/>
    <class-decl name='ncclComm' is-struct='yes' visibility='default' is-declaration-only='yes' id='f87b68af'/>
    <function-decl name='ncclx_create' mangled-name='ncclx_create' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ncclx_create@@NCCLX_PRIVATE_0.2.0'>
      <parameter type-id='95e97e5e' name='nranks'/>
      <parameter type-id='803b4e98' name='id'/>
      <parameter type-id='95e97e5e' name='rank'/>
      <parameter type-id='95e97e5e' name='device'/>
      <parameter type-id='e0d33bbc' name='hints'/>
      <parameter type-id='0bec2760' name='cancelled'/>
      <parameter type-id='eaa32e2f' name='context'/>
      <parameter type-id='99b5b01c' name='comm'/>
      <return type-id='8bfd98fa'/>
    </function-decl>
    <function-decl name='ncclxCommCreate' mangled-name='ncclxCommCreate' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ncclxCommCreate@@NCCLX_0.1'>
      <parameter type-id='95e97e5e' name='nranks'/>
      <parameter type-id='803b4e98' name='id'/>
      <parameter type-id='95e97e5e' name='rank'/>
      <parameter type-id='95e97e5e' name='device'/>
      <parameter type-id='e0d33bbc' name='hints'/>
      <parameter type-id='99b5b01c' name='comm'/>
      <return type-id='8bfd98fa'/>
    </function-decl>
    <function-decl name='ncclxGetUniqueId' mangled-name='ncclxGetUniqueId' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ncclxGetUniqueId@@NCCLX_0.1'>
      <parameter type-id='ab6dbf67' name='id'/>
      <return type-id='8bfd98fa'/>
    </function-decl>
    <class-decl name='ncclxHints' is-struct='yes' visibility='default' is-declaration-only='yes' id='d7177dab'/>
    <function-type size-in-bits='64' id='9b3b543e'>
      <parameter type-id='eaa32e2f'/>
      <return type-id='c894953d'/>
    </function-type>
  </abi-instr>
  <abi-instr address-size='64' path='ncclx/src/dump.c' language='LANG_C11'>
    <pointer-type-def type-id='26a90f95' size-in-bits='64' id='9b23c9ad'/>
    <class-decl name='ncclComm' is-struct='yes' visibility='default' is-declaration-only='yes' id='f87b68b0'/>
    <function-decl name='ncclxCommDump' mangled-name='ncclxCommDump' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ncclxCommDump@@NCCLX_0.1'>
      <parameter type-id='66e7a713' name='comm'/>
      <parameter type-id='9b23c9ad' name='json'/>
      <return type-id='8bfd98fa'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='ncclx/src/error.c' language='LANG_C11'>
    <enum-decl name='ncclxCause' id='4abf3ddf'>
      <underlying-type type-id='9cac1fee'/>
      <enumerator name='ncclxCauseNone' value='0'/>
      <enumerator name='ncclxCauseArgument' value='1'/>
      <enumerator name='ncclxCauseNotSupported' value='2'/>
      <enumerator name='ncclxCauseMemory' value='3'/>
      <enumerator name='ncclxCauseTimeout' value='4'/>
      <enumerator name='ncclxCauseAborted' value='5'/>
      <enumerator name='ncclxCauseNccl' value='6'/>
      <enumerator name='ncclxCauseCuda' value='7'/>
    </enum-decl>
    <typedef-decl name='ncclxCause' type-id='4abf3ddf' id='317e614b'/>
    <function-decl name='ncclxLastError' mangled-name='ncclxLastError' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ncclxLastError@@NCCLX_0.1'>
      <return type-id='80f4b756'/>
    </function-decl>
    <function-decl name='ncclxLastCause' mangled-name='ncclxLastCause' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ncclxLastCause@@NCCLX_0.1'>
      <return type-id='317e614b'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='ncclx/src/extensions/all_to_all.c' language='LANG_C11'>
    <enum-decl name='ncclDataType_t' naming-typedef-id='19af5543' id='90762287'>
      <underlying-type type-id='9cac1fee'/>
      <enumerator name='ncclInt8' value='0'/>
      <enumerator name='ncclUint8' value='1'/>
      <enumerator name='ncclInt32' value='2'/>
      <enumerator name='ncclUint32' value='3'/>
      <enumerator name='ncclInt64' value='4'/>
      <enumerator name='ncclUint64' value='5'/>
      <enumerator name='ncclFloat16' value='6'/>
      <enumerator name='ncclFloat32' value='7'/>
      <enumerator name='ncclFloat64' value='8'/>
      <enumerator name='ncclBfloat16' value='9'/>
      <enumerator name='ncclFloat8e4m3' value='10'/>
      <enumerator name='ncclFloat8e5m2' value='11'/>
    </enum-decl>
    <type-decl name='long int' size-in-bits='64' id='95e97e5f'/>
    <typedef-decl name='__int64_t' type-id='95e97e5f' id='0c9942d2'/>
    <typedef-decl name='int64_t' type-id='0c9942d2' id='9da381c4'/>
    <typedef-decl name='ncclDataType_t' type-id='90762287' id='19af5543'/>
    <qualified-type-def type-id='9da381c4' const='yes' id='f07b7694'/>
    <pointer-type-def type-id='f07b7694' size-in-bits='64' id='505bed1a'/>
    <qualified-type-def type-id='b59d7dce' const='yes' id='d0fa5dde'/>
    <pointer-type-def type-id='d0fa5dde' size-in-bits='64' id='ee21e71c'/>
    <class-decl name='CUstream_st' is-struct='yes' visibility='default' is-declaration-only='yes' id='20f43442'/>
    <class-decl name='ncclComm' is-struct='yes' visibility='default' is-declaration-only='yes' id='f87b68b1'/>
    <function-decl name='ncclxAllToAllv' mangled-name='ncclxAllToAllv' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ncclxAllToAllv@@NCCLX_0.1'>
      <parameter type-id='eaa32e2f' name='sendbuff'/>
      <parameter type-id='ee21e71c' name='sendcounts'/>
      <parameter type-id='ee21e71c' name='sdispls'/>
      <parameter type-id='eaa32e2f' name='recvbuff'/>
      <parameter type-id='ee21e71c' name='recvcounts'/>
      <parameter type-id='ee21e71c' name='rdispls'/>
      <parameter type-id='19af5543' name='datatype'/>
      <parameter type-id='66e7a713' name='comm'/>
      <parameter type-id='c2c3d08c' name='stream'/>
      <return type-id='8bfd98fa'/>
    </function-decl>
    <function-decl name='ncclxDeviceAllToAllv' mangled-name='ncclxDeviceAllToAllv' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ncclxDeviceAllToAllv@@NCCLX_0.1'>
      <parameter type-id='eaa32e2f' name='sendbuff'/>
      <parameter type-id='b59d7dce' name='sendLength'/>
      <parameter type-id='505bed1a' name='sendcounts'/>
      <parameter type-id='eaa32e2f' name='recvbuff'/>
      <parameter type-id='b59d7dce' name='recvLength'/>
      <parameter type-id='505bed1a' name='recvcounts'/>
      <parameter type-id='b59d7dce' name='maxcount'/>
      <parameter type-id='19af5543' name='datatype'/>
      <parameter type-id='66e7a713' name='comm'/>
      <parameter type-id='c2c3d08c' name='stream'/>
      <return type-id='8bfd98fa'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='ncclx/src/extensions/experts.c' language='LANG_C11'>
    <type-decl name='float' size-in-bits='32' id='a6c45d85'/>
    <class-decl name='ncclxRoute' size-in-bits='640' is-struct='yes' visibility='default' id='9694c2e8'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='size' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='rowLength' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='maxRows' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='tokenRows' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='expertRows' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='maxCopies' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='indexCount' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='448'>
        <var-decl name='indices' type-id='505bed1a' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='512'>
        <var-decl name='sendcounts' type-id='505bed1a' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='576'>
        <var-decl name='recvcounts' type-id='cb785ebf' visibility='default'/>
      </data-member>
    </class-decl>
    <typedef-decl name='ncclxRoute' type-id='9694c2e8' id='951b839d'/>
    <qualified-type-def type-id='a6c45d85' const='yes' id='73f3791e'/>
    <pointer-type-def type-id='73f3791e' size-in-bits='64' id='bc47ccdc'/>
    <qualified-type-def type-id='951b839d' const='yes' id='ee189f6d'/>
    <pointer-type-def type-id='ee189f6d' size-in-bits='64' id='17c2bcc5'/>
    <pointer-type-def type-id='9da381c4' size-in-bits='64' id='cb785ebf'/>
    <class-decl name='CUstream_st' is-struct='yes' visibility='default' is-declaration-only='yes' id='20f43443'/>
    <class-decl name='ncclComm' is-struct='yes' visibility='default' is-declaration-only='yes' id='f87b68b2'/>
    <function-decl name='ncclxDispatch' mangled-name='ncclxDispatch' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ncclxDispatch@@NCCLX_0.1'>
      <parameter type-id='eaa32e2f' name='tokens'/>
      <parameter type-id='eaa32e2f' name='experts'/>
      <parameter type-id='17c2bcc5' name='route'/>
      <parameter type-id='19af5543' name='datatype'/>
      <parameter type-id='66e7a713' name='comm'/>
      <parameter type-id='c2c3d08c' name='stream'/>
      <return type-id='8bfd98fa'/>
    </function-decl>
    <function-decl name='ncclxCombine' mangled-name='ncclxCombine' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ncclxCombine@@NCCLX_0.1'>
      <parameter type-id='eaa32e2f' name='experts'/>
      <parameter type-id='eaa32e2f' name='tokens'/>
      <parameter type-id='bc47ccdc' name='weights'/>
      <parameter type-id='17c2bcc5' name='route'/>
      <parameter type-id='19af5543' name='datatype'/>
      <parameter type-id='66e7a713' name='comm'/>
      <parameter type-id='c2c3d08c' name='stream'/>
      <return type-id='8bfd98fa'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='ncclx/src/extensions/persistent.c' language='LANG_C11'>
    <typedef-decl name='ncclxRequest' type-id='47aef2e4' id='61079dd1'/>
    <pointer-type-def type-id='61079dd1' size-in-bits='64' id='9af779f2'/>
    <pointer-type-def type-id='9af779f2' size-in-bits='64' id='cb94cf08'/>
    <class-decl name='CUstream_st' is-struct='yes' visibility='default' is-declaration-only='yes' id='20f43444'/>
    <class-decl name='ncclComm' is-struct='yes' visibility='default' is-declaration-only='yes' id='f87b68b3'/>
    <class-decl name='ncclxRequest' is-struct='yes' visibility='default' is-declaration-only='yes' id='47aef2e4'/>
    <function-decl name='ncclxAllGatherInit' mangled-name='ncclxAllGatherInit' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ncclxAllGatherInit@@NCCLX_0.1'>
      <parameter type-id='eaa32e2f' name='recvbuff'/>
      <parameter type-id='b59d7dce' name='maxRecvCount'/>
      <parameter type-id='e0d33bbc' name='hints'/>
      <parameter type-id='19af5543' name='datatype'/>
      <parameter type-id='66e7a713' name='comm'/>
      <parameter type-id='c2c3d08c' name='stream'/>
      <parameter type-id='cb94cf08' name='request'/>
      <return type-id='8bfd98fa'/>
    </function-decl>
    <function-decl name='ncclxAllToAllInit' mangled-name='ncclxAllToAllInit' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ncclxAllToAllInit@@NCCLX_0.1'>
      <parameter type-id='eaa32e2f' name='recvbuff'/>
      <parameter type-id='b59d7dce' name='maxRecvCount'/>
      <parameter type-id='e0d33bbc' name='hints'/>
      <parameter type-id='19af5543' name='datatype'/>
      <parameter type-id='66e7a713' name='comm'/>
      <parameter type-id='c2c3d08c' name='stream'/>
      <parameter type-id='cb94cf08' name='request'/>
      <return type-id='8bfd98fa'/>
    </function-decl>
    <function-decl name='ncclxAllGatherExec' mangled-name='ncclxAllGatherExec' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ncclxAllGatherExec@@NCCLX_0.1'>
      <parameter type-id='eaa32e2f' name='sendbuff'/>
      <parameter type-id='b59d7dce' name='count'/>
      <parameter type-id='19af5543' name='datatype'/>
      <parameter type-id='9af779f2' name='request'/>
      <return type-id='8bfd98fa'/>
    </function-decl>
    <function-decl name='ncclxAllToAllExec' mangled-name='ncclxAllToAllExec' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ncclxAllToAllExec@@NCCLX_0.1'>
      <parameter type-id='eaa32e2f' name='sendbuff'/>
      <parameter type-id='b59d7dce' name='count'/>
      <parameter type-id='9af779f2' name='request'/>
      <return type-id='8bfd98fa'/>
    </function-decl>
    <function-decl name='ncclxPFree' mangled-name='ncclxPFree' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ncclxPFree@@NCCLX_0.1'>
      <parameter type-id='9af779f2' name='request'/>
      <return type-id='8bfd98fa'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='ncclx/src/extensions/quantize.c' language='LANG_C11'>
    <enum-decl name='ncclRedOp_t' naming-typedef-id='d08db14b' id='08b2c82f'>
      <underlying-type type-id='9cac1fee'/>
      <enumerator name='ncclSum' value='0'/>
      <enumerator name='ncclProd' value='1'/>
      <enumerator name='ncclMax' value='2'/>
      <enumerator name='ncclMin' value='3'/>
      <enumerator name='ncclAvg' value='4'/>
      <enumerator name='ncclMaxRedOp' value='2147483647'/>
    </enum-decl>
    <typedef-decl name='__uint64_t' type-id='f0981eeb' id='8910171f'/>
    <typedef-decl name='ncclRedOp_t' type-id='08b2c82f' id='d08db14b'/>
    <typedef-decl name='uint64_t' type-id='8910171f' id='9c313c2d'/>
    <qualified-type-def type-id='9c313c2d' const='yes' id='c3b7ba7d'/>
    <pointer-type-def type-id='c3b7ba7d' size-in-bits='64' id='713a56f5'/>
    <class-decl name='CUstream_st' is-struct='yes' visibility='default' is-declaration-only='yes' id='20f43445'/>
    <class-decl name='ncclComm' is-struct='yes' visibility='default' is-declaration-only='yes' id='f87b68b4'/>
    <function-decl name='ncclxReduceScatterQuantize' mangled-name='ncclxReduceScatterQuantize' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ncclxReduceScatterQuantize@@NCCLX_0.1'>
      <parameter type-id='eaa32e2f' name='sendbuff'/>
      <parameter type-id='eaa32e2f' name='recvbuff'/>
      <parameter type-id='b59d7dce' name='recvcount'/>
      <parameter type-id='19af5543' name='inputType'/>
      <parameter type-id='19af5543' name='transportType'/>
      <parameter type-id='d08db14b' name='op'/>
      <parameter type-id='713a56f5' name='seedPtr'/>
      <parameter type-id='66e7a713' name='comm'/>
      <parameter type-id='c2c3d08c' name='stream'/>
      <return type-id='8bfd98fa'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='ncclx/src/extensions/reproducible.c' language='LANG_C11'>
    <typedef-decl name='ncclx_reduction' type-id='b58a8005' id='5c7d9d8a'/>
    <class-decl name='CUstream_st' is-struct='yes' visibility='default' is-declaration-only='yes' id='20f43446'/>
    <class-decl name='ncclComm' is-struct='yes' visibility='default' is-declaration-only='yes' id='f87b68b5'/>
    <class-decl name='ncclx_reduction' is-struct='yes' visibility='default' is-declaration-only='yes' id='b58a8005'/>
    <function-decl name='ncclx_all_reduce' mangled-name='ncclx_all_reduce' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ncclx_all_reduce@@NCCLX_PRIVATE_0.2.0'>
      <parameter type-id='5b55e7aa' name='call'/>
      <parameter type-id='eaa32e2f' name='in'/>
      <parameter type-id='eaa32e2f' name='out'/>
      <parameter type-id='b59d7dce' name='count'/>
      <parameter type-id='5c7d9d8a' name='how'/>
      <return type-id='c894953d'/>
    </function-decl>
    <function-decl name='ncclx_reduce' mangled-name='ncclx_reduce' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ncclx_reduce@@NCCLX_PRIVATE_0.2.0'>
      <parameter type-id='5b55e7aa' name='call'/>
      <parameter type-id='eaa32e2f' name='in'/>
      <parameter type-id='eaa32e2f' name='out'/>
      <parameter type-id='b59d7dce' name='count'/>
      <parameter type-id='5c7d9d8a' name='how'/>
      <parameter type-id='95e97e5e' name='root'/>
      <return type-id='c894953d'/>
    </function-decl>
    <function-decl name='ncclx_reduce_scatter' mangled-name='ncclx_reduce_scatter' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ncclx_reduce_scatter@@NCCLX_PRIVATE_0.2.0'>
      <parameter type-id='5b55e7aa' name='call'/>
      <parameter type-id='eaa32e2f' name='in'/>
      <parameter type-id='eaa32e2f' name='out'/>
      <parameter type-id='b59d7dce' name='count'/>
      <parameter type-id='ee21e71c' name='counts'/>
      <parameter type-id='ee21e71c' name='displs'/>
      <parameter type-id='5c7d9d8a' name='how'/>
      <return type-id='c894953d'/>
    </function-decl>
    <function-decl name='ncclxAllReduceReproducible' mangled-name='ncclxAllReduceReproducible' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ncclxAllReduceReproducible@@NCCLX_0.1'>
      <parameter type-id='eaa32e2f' name='sendbuff'/>
      <parameter type-id='eaa32e2f' name='recvbuff'/>
      <parameter type-id='b59d7dce' name='count'/>
      <parameter type-id='19af5543' name='datatype'/>
      <parameter type-id='d08db14b' name='op'/>
      <parameter type-id='66e7a713' name='comm'/>
      <parameter type-id='c2c3d08c' name='stream'/>
      <return type-id='8bfd98fa'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='ncclx/src/extensions/sparse.c' language='LANG_C11'>
    <class-decl name='CUstream_st' is-struct='yes' visibility='default' is-declaration-only='yes' id='20f43447'/>
    <class-decl name='ncclComm' is-struct='yes' visibility='default' is-declaration-only='yes' id='f87b68b6'/>
    <function-decl name='ncclxAllReduceSparseBlock' mangled-name='ncclxAllReduceSparseBlock' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ncclxAllReduceSparseBlock@@NCCLX_0.1'>
      <parameter type-id='eaa32e2f' name='sendbuff'/>
      <parameter type-id='505bed1a' name='recvIndices'/>
      <parameter type-id='b59d7dce' name='blockCount'/>
      <parameter type-id='b59d7dce' name='blockLength'/>
      <parameter type-id='eaa32e2f' name='recvbuff'/>
      <parameter type-id='b59d7dce' name='recvCount'/>
      <parameter type-id='19af5543' name='datatype'/>
      <parameter type-id='d08db14b' name='op'/>
      <parameter type-id='66e7a713' name='comm'/>
      <parameter type-id='c2c3d08c' name='stream'/>
      <return type-id='8bfd98fa'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='ncclx/src/extensions/window.c' language='LANG_C11'>
    <typedef-decl name='ncclxWindow' type-id='5b555c43' id='ce7acb6c'/>
    <pointer-type-def type-id='ce7acb6c' size-in-bits='64' id='8acddfd3'/>
    <pointer-type-def type-id='8acddfd3' size-in-bits='64' id='7b1794fb'/>
    <class-decl name='CUstream_st' is-struct='yes' visibility='default' is-declaration-only='yes' id='20f43448'/>
    <class-decl name='ncclComm' is-struct='yes' visibility='default' is-declaration-only='yes' id='f87b68b7'/>
    <class-decl name='ncclxWindow' is-struct='yes' visibility='default' is-declaration-only='yes' id='5b555c43'/>
    <function-decl name='ncclxWinRegister' mangled-name='ncclxWinRegister' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ncclxWinRegister@@NCCLX_0.1'>
      <parameter type-id='eaa32e2f' name='buffer'/>
      <parameter type-id='b59d7dce' name='bytes'/>
      <parameter type-id='66e7a713' name='comm'/>
      <parameter type-id='7b1794fb' name='window'/>
      <return type-id='8bfd98fa'/>
    </function-decl>
    <function-decl name='ncclxWinFree' mangled-name='ncclxWinFree' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ncclxWinFree@@NCCLX_0.1'>
      <parameter type-id='8acddfd3' name='window'/>
      <return type-id='8bfd98fa'/>
    </function-decl>
    <function-decl name='ncclxPutSignal' mangled-name='ncclxPutSignal' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ncclxPutSignal@@NCCLX_0.1'>
      <parameter type-id='eaa32e2f' name='source'/>
      <parameter type-id='b59d7dce' name='count'/>
      <parameter type-id='19af5543' name='datatype'/>
      <parameter type-id='95e97e5e' name='peer'/>
      <parameter type-id='b59d7dce' name='offset'/>
      <parameter type-id='8acddfd3' name='window'/>
      <parameter type-id='c2c3d08c' name='stream'/>
      <return type-id='8bfd98fa'/>
    </function-decl>
    <function-decl name='ncclxSignal' mangled-name='ncclxSignal' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ncclxSignal@@NCCLX_0.1'>
      <parameter type-id='95e97e5e' name='peer'/>
      <parameter type-id='8acddfd3' name='window'/>
      <parameter type-id='c2c3d08c' name='stream'/>
      <return type-id='8bfd98fa'/>
    </function-decl>
    <function-decl name='ncclxWaitSignal' mangled-name='ncclxWaitSignal' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ncclxWaitSignal@@NCCLX_0.1'>
      <parameter type-id='95e97e5e' name='peer'/>
      <parameter type-id='95e97e5e' name='count'/>
      <parameter type-id='8acddfd3' name='window'/>
      <parameter type-id='c2c3d08c' name='stream'/>
      <return type-id='8bfd98fa'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='ncclx/src/hints.c' language='LANG_C11'>
    <pointer-type-def type-id='20d1174e' size-in-bits='64' id='042dd24b'/>
    <pointer-type-def type-id='042dd24b' size-in-bits='64' id='f5222eb3'/>
    <function-decl name='ncclxHintsCreate' mangled-name='ncclxHintsCreate' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ncclxHintsCreate@@NCCLX_0.1'>
      <parameter type-id='f5222eb3' name='hints'/>
      <return type-id='8bfd98fa'/>
    </function-decl>
    <function-decl name='ncclxHintsFree' mangled-name='ncclxHintsFree' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ncclxHintsFree@@NCCLX_0.1'>
      <parameter type-id='042dd24b' name='hints'/>
      <return type-id='48b5725f'/>
    </function-decl>
    <function-decl name='ncclxHintsSet' mangled-name='ncclxHintsSet' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ncclxHintsSet@@NCCLX_0.1'>
      <parameter type-id='042dd24b' name='hints'/>
      <parameter type-id='80f4b756' name='key'/>
      <parameter type-id='80f4b756' name='value'/>
      <return type-id='8bfd98fa'/>
    </function-decl>
    <function-decl name='ncclxHintsUse' mangled-name='ncclxHintsUse' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ncclxHintsUse@@NCCLX_0.1'>
      <parameter type-id='e0d33bbc' name='hints'/>
      <return type-id='48b5725f'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='ncclx/src/launch.c' language='LANG_C11'>
    <typedef-decl name='ncclx_box_copy' type-id='d3151ee3' id='e892092e'/>
    <typedef-decl name='ncclx_local_reduce' type-id='e4b66ee6' id='f369fd0f'/>
    <qualified-type-def type-id='e892092e' const='yes' id='641676be'/>
    <pointer-type-def type-id='641676be' size-in-bits='64' id='235caafc'/>
    <qualified-type-def type-id='f369fd0f' const='yes' id='0e1c1dbf'/>
    <pointer-type-def type-id='0e1c1dbf' size-in-bits='64' id='cb42918f'/>
    <class-decl name='CUstream_st' is-struct='yes' visibility='default' is-declaration-only='yes' id='20f43449'/>
    <class-decl name='ncclx_local_reduce' is-struct='yes' visibility='default' is-declaration-only='yes' id='e4b66ee6'/>
    <class-decl name='ncclx_box_copy' is-struct='yes' visibility='default' is-declaration-only='yes' id='d3151ee3'/>
    <function-decl name='ncclx_launch_local_reduce' mangled-name='ncclx_launch_local_reduce' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ncclx_launch_local_reduce@@NCCLX_PRIVATE_0.2.0'>
      <parameter type-id='cb42918f' name='local_reduce'/>
      <parameter type-id='c2c3d08c' name='stream'/>
      <return type-id='8bfd98fa'/>
    </function-decl>
    <function-decl name='ncclx_launch_box_copy' mangled-name='ncclx_launch_box_copy' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ncclx_launch_box_copy@@NCCLX_PRIVATE_0.2.0'>
      <parameter type-id='235caafc' name='copy'/>
      <parameter type-id='c2c3d08c' name='stream'/>
      <return type-id='8bfd98fa'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='ncclx/src/library.c' language='LANG_C11'>
    <class-decl name='ncclxInfo' size-in-bits='256' is-struct='yes' visibility='default' id='8785d13f'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='size' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='ncclVersion' type-id='95e97e5e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='96'>
        <var-decl name='cudaVersion' type-id='95e97e5e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='devices' type-id='95e97e5e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='160'>
        <var-decl name='kernels' type-id='95e97e5e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='windows' type-id='95e97e5e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='224'>
        <var-decl name='reserved' type-id='95e97e5e' visibility='default'/>
      </data-member>
    </class-decl>
    <typedef-decl name='ncclxInfo' type-id='8785d13f' id='de3d022c'/>
    <typedef-decl name='ncclx_table' type-id='c35d4be0' id='c22039b7'/>
    <qualified-type-def type-id='c22039b7' const='yes' id='dc4d3607'/>
    <pointer-type-def type-id='dc4d3607' size-in-bits='64' id='fa8c48d7'/>
    <pointer-type-def type-id='fa8c48d7' size-in-bits='64' id='67d6e647'/>
    <pointer-type-def type-id='de3d022c' size-in-bits='64' id='e243cfd7'/>
    <class-decl name='ncclx_table' is-struct='yes' visibility='default' is-declaration-only='yes' id='c35d4be0'/>
    <function-decl name='ncclx_load_cuda' mangled-name='ncclx_load_cuda' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ncclx_load_cuda@@NCCLX_PRIVATE_0.2.0'>
      <parameter type-id='67d6e647' name='api'/>
      <return type-id='8bfd98fa'/>
    </function-decl>
    <function-decl name='ncclx_load' mangled-name='ncclx_load' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ncclx_load@@NCCLX_PRIVATE_0.2.0'>
      <parameter type-id='67d6e647' name='api'/>
      <return type-id='8bfd98fa'/>
    </function-decl>
    <function-decl name='ncclxGetInfo' mangled-name='ncclxGetInfo' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ncclxGetInfo@@NCCLX_0.1'>
      <parameter type-id='e243cfd7' name='info'/>
      <return type-id='8bfd98fa'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='ncclx/src/memory.c' language='LANG_C11'>
    <pointer-type-def type-id='b59d7dce' size-in-bits='64' id='78c01427'/>
    <pointer-type-def type-id='eaa32e2f' size-in-bits='64' id='63e171df'/>
    <function-decl name='ncclxMemAlloc' mangled-name='ncclxMemAlloc' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ncclxMemAlloc@@NCCLX_0.1'>
      <parameter type-id='95e97e5e' name='device'/>
      <parameter type-id='b59d7dce' name='bytes'/>
      <parameter type-id='63e171df' name='buffer'/>
      <return type-id='8bfd98fa'/>
    </function-decl>
    <function-decl name='ncclxMemFree' mangled-name='ncclxMemFree' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ncclxMemFree@@NCCLX_0.1'>
      <parameter type-id='eaa32e2f' name='buffer'/>
      <return type-id='8bfd98fa'/>
    </function-decl>
    <function-decl name='ncclx_dma_buf' mangled-name='ncclx_dma_buf' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ncclx_dma_buf@@NCCLX_PRIVATE_0.2.0'>
      <parameter type-id='eaa32e2f' name='buffer'/>
      <parameter type-id='b59d7dce' name='bytes'/>
      <parameter type-id='7292109c' name='descriptor'/>
      <parameter type-id='78c01427' name='offset'/>
      <return type-id='8bfd98fa'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='ncclx/src/release.c' language='LANG_C11'>
    <class-decl name='ncclComm' is-struct='yes' visibility='default' is-declaration-only='yes' id='f87b68b8'/>
    <function-decl name='ncclxCommRelease' mangled-name='ncclxCommRelease' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ncclxCommRelease@@NCCLX_0.1'>
      <parameter type-id='66e7a713' name='comm'/>
      <return type-id='8bfd98fa'/>
    </function-decl>
    <function-decl name='ncclxCommDestroy' mangled-name='ncclxCommDestroy' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ncclxCommDestroy@@NCCLX_0.1'>
      <parameter type-id='66e7a713' name='comm'/>
      <return type-id='8bfd98fa'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='ncclx/src/scratch.c' language='LANG_C11'>
    <function-decl name='ncclx_scratch' mangled-name='ncclx_scratch' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ncclx_scratch@@NCCLX_PRIVATE_0.2.0'>
      <parameter type-id='5b55e7aa' name='call'/>
      <parameter type-id='b59d7dce' name='bytes'/>
      <return type-id='eaa32e2f'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='ncclx/src/thread.c' language='LANG_C11'>
    <typedef-decl name='ncclx_relaxed' type-id='8da8299b' id='7cd2a884'/>
    <class-decl name='ncclx_relaxed' is-struct='yes' visibility='default' is-declaration-only='yes' id='8da8299b'/>
    <function-decl name='ncclx_relax' mangled-name='ncclx_relax' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ncclx_relax@@NCCLX_PRIVATE_0.2.0'>
      <parameter type-id='fa8c48d7' name='api'/>
      <return type-id='7cd2a884'/>
    </function-decl>
    <function-decl name='ncclx_unrelax' mangled-name='ncclx_unrelax' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ncclx_unrelax@@NCCLX_PRIVATE_0.2.0'>
      <parameter type-id='fa8c48d7' name='api'/>
      <parameter type-id='7cd2a884' name='relaxed'/>
      <return type-id='48b5725f'/>
    </function-decl>
    <function-decl name='ncclx_enter_device' mangled-name='ncclx_enter_device' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ncclx_enter_device@@NCCLX_PRIVATE_0.2.0'>
      <parameter type-id='80f4b756' name='who'/>
      <parameter type-id='fa8c48d7' name='api'/>
      <parameter type-id='95e97e5e' name='device'/>
      <parameter type-id='7292109c' name='before'/>
      <return type-id='8bfd98fa'/>
    </function-decl>
    <function-decl name='ncclx_leave_device' mangled-name='ncclx_leave_device' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ncclx_leave_device@@NCCLX_PRIVATE_0.2.0'>
      <parameter type-id='fa8c48d7' name='api'/>
      <parameter type-id='95e97e5e' name='before'/>
      <return type-id='48b5725f'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='ncclx/src/watchdog.c' language='LANG_C11'>
    <class-decl name='CUstream_st' is-struct='yes' visibility='default' is-declaration-only='yes' id='20f4344a'/>
    <class-decl name='ncclComm' is-struct='yes' visibility='default' is-declaration-only='yes' id='f87b68b9'/>
    <function-decl name='ncclxCommAbort' mangled-name='ncclxCommAbort' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ncclxCommAbort@@NCCLX_0.1'>
      <parameter type-id='66e7a713' name='comm'/>
      <parameter type-id='80f4b756' name='reason'/>
      <return type-id='8bfd98fa'/>
    </function-decl>
    <function-decl name='ncclxCommGetAsyncError' mangled-name='ncclxCommGetAsyncError' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ncclxCommGetAsyncError@@NCCLX_0.1'>
      <parameter type-id='66e7a713' name='comm'/>
      <return type-id='8bfd98fa'/>
    </function-decl>
    <function-decl name='ncclxStreamSynchronize' mangled-name='ncclxStreamSynchronize' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ncclxStreamSynchronize@@NCCLX_0.1'>
      <parameter type-id='66e7a713' name='comm'/>
      <parameter type-id='c2c3d08c' name='stream'/>
      <return type-id='8bfd98fa'/>
    </function-decl>
  </abi-instr>
</abi-corpus>
