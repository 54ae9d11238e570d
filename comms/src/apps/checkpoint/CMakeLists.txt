target_sources(comms_core PRIVATE
  catalog.c commit.c operation.c export.c files.c find.c index_read.c index_write.c json.c libraries.c
  load.c merge.c model.c open.c output.c paths.c rank_file.c safetensors.c save.c save_plan.c saver.c
  scanner.c source.c steps.c verify.c)
