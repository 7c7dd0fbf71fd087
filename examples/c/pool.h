/* A cwise_pool on POSIX threads. One pool serves any number of models, one call at a time. */
#ifndef POOL_H
#define POOL_H

#ifdef __cplusplus
extern "C" {
#endif

#ifndef CWISE_POOL_DEFINED
#define CWISE_POOL_DEFINED
typedef struct {
  void *ctx;
  int workers;
  void (*run)(void *ctx, void (*task)(void *arg, int worker), void *arg, int n);
} cwise_pool;
#endif

/* `workers` counts the calling thread. Gives NULL, which is a valid pool, if there is no memory. */
cwise_pool *pool_create(int workers);
void pool_destroy(cwise_pool *pool);

#ifdef __cplusplus
}
#endif

#endif
