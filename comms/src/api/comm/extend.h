/* What libraries keep with a communicator. */
#ifndef MC_API_COMM_EXTEND_H
#define MC_API_COMM_EXTEND_H

typedef struct mc_attribute mc_attribute;

void mc_attributes_free(mc_attribute *first);

#endif
