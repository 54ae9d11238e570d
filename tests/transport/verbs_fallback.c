/* Connects two transports to a third over the best path, for a test to read what that logs. */
#include <meshcomms/transport.h>

#include <stdio.h>

int main(void) {
    rt_transport *transports[3] = {0};
    rt_options without_shm = {sizeof without_shm, 0, RT_PROVIDER_VERBS | RT_PROVIDER_TCP, 0};
    rt_status status = RT_OK;
    for (int i = 0; i < 3 && status == RT_OK; i++) {
        rt_endpoint *peer;
        status = rt_bind(i == 0 ? &without_shm : NULL, &transports[i]);
        if (status == RT_OK && i > 0)
            status = rt_connect(transports[i], rt_address(transports[0]), NULL, &peer);
    }
    if (status != RT_OK)
        fprintf(stderr, "%s\n", rt_last_error());
    for (int i = 0; i < 3; i++)
        rt_close(transports[i]);
    return status != RT_OK;
}
