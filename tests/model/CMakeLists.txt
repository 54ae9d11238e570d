# Spin checks two models of the shared-memory protocol: see shm.pml and tree.pml.
find_program(SPIN spin)
if(NOT SPIN)
  add_test(NAME Model.IsChecked COMMAND sh -c "echo 'needs spin' && exit 77")
  set_tests_properties(Model.IsChecked PROPERTIES LABELS model SKIP_RETURN_CODE 77)
  return()
endif()

# Not a target of ours: the generated code would not stand our warnings, or lint. The model switches
# threads by itself, which leaves partial-order reduction nothing to do.
function(add_verifier model)
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/${model})
  file(MAKE_DIRECTORY ${folder})
  add_custom_command(OUTPUT ${folder}/verifier
    COMMAND ${SPIN} -a ${CMAKE_CURRENT_SOURCE_DIR}/${model}.pml
    COMMAND ${CMAKE_C_COMPILER} -O1 -w -DSAFETY -DNOREDUCE -DNOFAIR -DMEMLIM=10000 -o verifier pan.c
    WORKING_DIRECTORY ${folder}
    DEPENDS ${model}.pml memory.pml settings.pml ${ARGN}
    VERBATIM)
endfunction()

add_verifier(shm engine.pml exchange.pml)
add_custom_target(model_verifier DEPENDS shm/verifier)

# No change to the C code can change this model's results, so it is built and searched in full runs only.
add_test(NAME Model.Compiles COMMAND ${only_in_full} ${CMAKE_COMMAND} --build ${PROJECT_BINARY_DIR}
         --target model_verifier)
set_tests_properties(Model.Compiles PROPERTIES LABELS model SKIP_RETURN_CODE 77 FIXTURES_SETUP model)

function(model_test name expected)
  add_test(NAME Model.${name} COMMAND ${only_in_full} ${CMAKE_CURRENT_SOURCE_DIR}/verify.sh
           ${CMAKE_CURRENT_BINARY_DIR}/shm/verifier ${expected} ${ARGN})
  set_tests_properties(Model.${name} PROPERTIES LABELS model SKIP_RETURN_CODE 77 TIMEOUT 900
                       FIXTURES_REQUIRED model)
endfunction()

model_test(ARootRunsAheadForTwoLaps sound CALLS=bbbbbbbbbb SLOTS=4)
model_test(SendersRunAheadOfAGather sound CALLS=gggggg)
model_test(ShortCallsMix sound CALLS=bgabbagg)
model_test(TwoRanksTradeSlotsAndWakeOnce sound CALLS=aabbbba SLOTS=4)
model_test(AShortStagedCallWakesOnce sound CALLS=AB STEPS=1 SLOTS=4)
model_test(ThreeRanksWakeEachOther sound CALLS=a RANKS=3)
model_test(ARingIsReusedAcrossCalls sound CALLS=BB)
model_test(AGatherSharesOrStages sound CALLS=Gb)
model_test(TwoRanksTradeChunks sound CALLS=A)
model_test(OneTradedChunkIsReusedAtOnce sound CALLS=AA STEPS=1)
model_test(SlicesAreReducedAndGathered sound CALLS=R STEPS=2)
model_test(TheBackgroundThreadFinishesCalls sound CALLS=aa ASYNCHRONOUS=1)
model_test(AnAbortSpoilsNoSuccess sound CALLS=Bb ABORT=1)
model_test(AnAbortEndsAWaitForASlot sound CALLS=bbb ABSENT=1 ABORT=1)
model_test(AnAbortEndsAWaitForAReader sound CALLS=B ABSENT=1 ABORT=1)
model_test(AnAbortWakesEverySleeper sound CALLS=a RANKS=3 ABSENT=0 ASYNCHRONOUS=1 ABORT=1)

model_test(ThreeRanksReuseSlots sound LONG=1 CALLS=bbb RANKS=3)
model_test(ThreeRanksStageOrShare sound LONG=1 CALLS=B RANKS=3 STEPS=2)
model_test(AnyCallFollowsABroadcast sound LONG=1 CALLS=B? STEPS=1)
model_test(SlicesGoRoundTheRing sound LONG=1 CALLS=R)
model_test(TheBackgroundThreadMovesLongData sound LONG=1 CALLS=B ASYNCHRONOUS=1)
model_test(AnAbortSpoilsNoReduction sound LONG=1 CALLS=R STEPS=1 ABORT=1)

function(planted_fault name number expected)
  model_test(Catches${name} ${expected} PLANT=${number} ${ARGN})
endfunction()

planted_fault(NoFenceBeforeWaking 1 deadlock CALLS=a)
planted_fault(NoSecondLookBeforeSleeping 2 deadlock CALLS=a)
planted_fault(ATicketReadAfterTheLook 3 deadlock CALLS=a)
planted_fault(ABackgroundThreadThatSleepsUnannounced 4 deadlock CALLS=a ASYNCHRONOUS=1)
planted_fault(AWaiterThatHandsNothingOver 5 deadlock CALLS=a ASYNCHRONOUS=1)
planted_fault(AnAbortThatWakesNobody 6 deadlock CALLS=a ABSENT=0 ABORT=1)
planted_fault(EarlyReuseOfASlot 7 slot_is_intact CALLS=bbb)
planted_fault(ATurnWithoutRelease 8 slot_is_intact CALLS=b)
planted_fault(EarlyReuseOfAChunk 9 chunk_is_intact CALLS=B)
planted_fault(NoRecheckOfSharedData 10 success_has_right_data CALLS=B ABORT=1)
planted_fault(ARecheckWithoutItsFence 11 success_has_right_data CALLS=B ABORT=1)
planted_fault(AResultWithoutRelease 12 chunk_is_intact CALLS=R STEPS=1)
planted_fault(AnEarlySecondLap 13 chunk_is_intact CALLS=R)
planted_fault(APairsSlotThatIsNotTraded 14 slot_is_intact CALLS=aa)

# ---- Many ranks. This model is small enough for every run, but for its LONG searches. ----

if(MESHCOMMS_SANITIZE)
  return()
endif()

add_verifier(tree)
add_custom_target(tree_verifier ALL DEPENDS tree/verifier)

function(tree_test name expected)
  if("LONG=1" IN_LIST ARGN)
    set(gate ${only_in_full})
  endif()
  add_test(NAME TreeModel.${name} COMMAND ${gate} ${CMAKE_CURRENT_SOURCE_DIR}/verify.sh
           ${CMAKE_CURRENT_BINARY_DIR}/tree/verifier ${expected} ${ARGN})
  set_tests_properties(TreeModel.${name} PROPERTIES LABELS model SKIP_RETURN_CODE 77 TIMEOUT 900)
endfunction()

tree_test(ReleasesFreeTheSlotsOfARootThatRunsAhead sound CALLS=bbbr)
tree_test(PackedAreasTakeTurns sound CALLS=vav)
tree_test(TwoGroupsMeet sound CALLS=ar RANKS=4)
tree_test(OneLockstepCallFollowsAnother sound CALLS=RB PIECES=2)
tree_test(LockstepFollowsThePipeline sound CALLS=PB)
tree_test(ThePipelineFollowsLockstep sound CALLS=RP)
tree_test(NoCallSucceedsWithARankThatDisagrees sound CALLS=? ODD=4)
tree_test(NoCallSucceedsWithAGroupThatDisagrees sound CALLS=a ODD=3)

tree_test(AnyCallFollowsAnyOther sound LONG=1 CALLS=??)
tree_test(ARootRunsAheadForTwoLaps sound LONG=1 CALLS=bbbbbbbr SLOTS=4)
tree_test(TwoTeamsReduceThreePieces sound LONG=1 CALLS=RB RANKS=4 PIECES=3)
tree_test(ADisagreementEndsAnyTwoCalls sound LONG=1 CALLS=?? ODD=2)

tree_test(CatchesAnArrivalWithoutRelease slot_is_intact PLANT=1 CALLS=r)
tree_test(CatchesAResultWithoutRelease data_is_intact PLANT=2 CALLS=r)
tree_test(CatchesACounterThatIsResetLate deadlock PLANT=3 CALLS=B)
tree_test(CatchesEarlyReuseOfASlot slot_is_intact PLANT=4 CALLS=bbb)
tree_test(CatchesASinglePackedArea data_is_intact PLANT=5 CALLS=av)
tree_test(CatchesStepsThatShareAHalf data_is_intact PLANT=6 CALLS=B PIECES=2)
tree_test(CatchesLockstepOverAChunkInUse data_is_intact PLANT=7 CALLS=PR)
tree_test(CatchesAPipelineOverTheLastStep data_is_intact PLANT=8 CALLS=RP)
tree_test(CatchesAGroupThatNobodyChecks ranks_agree PLANT=9 CALLS=r ODD=3)
